"""What database sources and database destinations share: where the database is, and how to log in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote

from pydantic import BeforeValidator, Field

from wia_airflow.spec.authentication import Authentication
from wia_airflow.spec.model import Model, Problem, Text


class Dialect(NamedTuple):
    session: str
    """`module:name` of its `Session`."""
    extra: str | None
    port: int | None
    keys: tuple[str, ...]
    """The keys of `connection` that mean something to it, besides `dialect`, `database` and `table`."""
    logins: tuple[str, ...]
    """The values of `authentication.type` that it has."""


TLS_KEYS = ("sslmode", "sslrootcert", "sslcert", "sslkey")
_SERVER = ("host", "port", "user")
DIALECTS = {
    "postgresql": Dialect(
        "wia_airflow.databases.postgres:Postgres",
        "postgres",
        5432,
        (*_SERVER, "schema", *TLS_KEYS),
        ("basic", "token", "key", "oauth"),
    ),
    "mysql": Dialect(
        "wia_airflow.databases.mysql:MySQL", "mysql", 3306, (*_SERVER, *TLS_KEYS), ("basic", "token", "key", "oauth")
    ),
    "sqlite": Dialect("wia_airflow.databases.sqlite:SQLite", None, None, (), ("basic",)),
    "snowflake": Dialect(
        "wia_airflow.databases.snowflake:Snowflake",
        "snowflake",
        None,
        (*_SERVER, "schema", "account", "warehouse", "role"),
        ("basic", "token", "key", "oauth"),
    ),
}


def dialect_named(name: object) -> object:
    """Airflow's connection types, and habit, have other names for two of them."""
    return {"postgres": "postgresql", "mariadb": "mysql"}.get(name, name) if isinstance(name, str) else name


class ConnectionKeys(Model):
    """Where a database is. The Airflow connection supplies what is left out here, and always the password."""

    dialect: Annotated[Literal["postgresql", "mysql", "sqlite", "snowflake"] | None, BeforeValidator(dialect_named)] = (
        None
    )
    """The kind of database; `mysql` is also MariaDB. Default: the Airflow connection's type."""
    host: Text | None = None
    """The server's name or address."""
    port: int | None = Field(None, ge=1, le=65535)
    """The server's port, if not the usual one."""
    database: Text | None = None
    """The database's name. For SQLite, the path of its file, relative to the config."""
    user: Text | None = None
    """The account to log in as."""
    schema_name: Text | None = Field(None, alias="schema")
    """PostgreSQL and Snowflake: the table's schema. Default: the account's own default."""
    table: Text | None = Field(None, min_length=1)
    """The table or view, by its exact name and without quotes."""
    sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"] | None = None
    """PostgreSQL and MySQL: how far TLS is demanded. Default: `verify-full` with `sslrootcert`, else `prefer`."""
    sslrootcert: Text | None = None
    """The file of the authority that signed the server's certificate."""
    sslcert: Text | None = None
    """The file of the client's certificate."""
    sslkey: Text | None = None
    """The file of the client's private key."""
    account: Text | None = None
    """Snowflake: the account identifier."""
    warehouse: Text | None = None
    """Snowflake: the warehouse that does the work."""
    role: Text | None = None
    """Snowflake: the role to work under."""

    def misfits(self, dialect: str) -> Iterator[Problem]:
        for key in self.model_dump(by_alias=True, exclude_none=True):
            if key not in ("dialect", "database", "table", *DIALECTS[dialect].keys):
                fix = "name it in `database`" if (key, dialect) == ("schema", "mysql") else "remove it"
                yield Problem((key,), f"`{key}` means nothing to {dialect}", fix)

    def problems(self) -> Iterator[Problem]:
        if self.dialect:
            yield from self.misfits(self.dialect)
        for key in TLS_KEYS[1:] if self.sslmode == "disable" else ():
            if getattr(self, key):
                yield Problem((key,), f"`{key}` has no effect under `sslmode: disable`", "remove one of the two")


class DatabasePlace(Model):
    connection: ConnectionKeys = Field(default_factory=ConnectionKeys)
    """The server, database and table."""
    authentication: Authentication | None = None
    """The Airflow connection that holds the secret."""

    @property
    def extra(self) -> str | None:
        return DIALECTS[self.connection.dialect].extra if self.connection.dialect else None

    def dataset_id(self, folder: Path) -> str:
        keys = self.connection
        server, schema = keys.account or keys.host, keys.schema_name
        if keys.dialect == "sqlite" and keys.database:
            root = f"sqlite://{quote(str((folder / keys.database).resolve()))}"
            return f"{root}/{quote(keys.table, safe='')}" if keys.table else root
        if keys.dialect and server and keys.database and keys.table:  # The names that Airflow's providers use.
            port = keys.port or DIALECTS[keys.dialect].port
            root = f"{keys.dialect.replace('postgresql', 'postgres')}://{server}{f':{port}' if port else ''}"
            schema = schema or (None if keys.dialect == "mysql" else "public")
        else:
            root = f"database://{server or (self.authentication and self.authentication.credentials_secret)}"
        return "/".join([root, *(quote(name, safe="") for name in (keys.database, schema, keys.table) if name)])

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        keys, login = self.connection, self.authentication
        if login is None:
            place = {"sqlite": ["database"], "snowflake": []}.get(keys.dialect or "", ["host", "database"])
            fix = "add it, or name an Airflow connection in `authentication.credentials_secret`"
            for key in [key for key in ("dialect", *place) if not getattr(keys, key)][:1]:
                yield Problem(("connection", key), f"`connection.{key}` is missing", fix)
            if keys.dialect == "snowflake":
                yield Problem(("authentication",), "Snowflake needs credentials", "set `credentials_secret` here")
        elif keys.dialect and login.type not in DIALECTS[keys.dialect].logins:
            yield Problem(("authentication", "type"), f"{keys.dialect} has no `{login.type}` login", "remove `type`")
