"""Puts the config's `connection` and the Airflow connection together."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wia_airflow import connections
from wia_airflow.errors import TransientError, UserError
from wia_airflow.spec.authentication import Authentication
from wia_airflow.spec.databases import DIALECTS, TLS_KEYS, DatabasePlace, dialect_named

_FILES = TLS_KEYS[1:]


@dataclass(frozen=True)
class Endpoint:
    dialect: str
    keys: dict[str, Any]
    """Those of `connection` that the dialect has, complete, and with absolute paths."""
    login: Authentication | None
    secrets: connections.Connection = field(repr=False)

    def __str__(self) -> str:
        server = self.keys.get("account") or ":".join(str(self.keys[k]) for k in ("host", "port") if k in self.keys)
        return "/".join(filter(None, [server, self.keys.get("database")]))

    @property
    def method(self) -> str:
        return self.login.type if self.login else "basic"

    @property
    def where_to_mend(self) -> str:
        if self.login:
            return f"check the login and secret of the Airflow connection `{self.login.credentials_secret}`"
        return "check `connection.user`, and name an Airflow connection in `authentication.credentials_secret`"

    def password(self) -> str | None:
        """The password or token. Under `oauth` with a `token_url`, the connection holds the client's id and secret."""
        url = self.login and self.login.token_url
        if not (self.login and url):
            return self.secrets.password or self.secrets.extra.get("token")
        import httpx

        form = {"grant_type": "client_credentials", "scope": " ".join(self.login.scopes)}
        if refresh_token := self.secrets.extra.get("refresh_token"):
            form |= {"grant_type": "refresh_token", "refresh_token": refresh_token}
        client = self.secrets.login or "", self.secrets.password or ""
        try:
            reply = httpx.post(url, data={key: value for key, value in form.items() if value}, auth=client, timeout=30)
        except httpx.HTTPError as error:
            raise TransientError(f"cannot reach `token_url`: {type(error).__name__}") from None
        if reply.is_server_error or reply.status_code == 429:
            raise TransientError(f"`token_url` answered {reply.status_code}")
        try:
            return str(reply.json()["access_token"])
        except (ValueError, KeyError, TypeError):
            raise UserError(f"`token_url` answered {reply.status_code} with no token\n  {self.where_to_mend}") from None

    def scrubbed(self, error: object) -> str:
        """A driver's message on one line, without any secret that it may repeat."""
        text = str(error)
        for secret in (self.secrets.password, self.secrets.extra.get("token")):
            if secret and len(secret) > 3:  # A shorter one would match parts of ordinary words.
                text = text.replace(secret, "***")
        return " ".join(text.split())


def endpoint_of(place: DatabasePlace, folder: Path) -> Endpoint:
    login = place.authentication
    found = connections.lookup(login.credentials_secret) if login else connections.Connection("")
    dialect = str(place.connection.dialect or dialect_named(found.type))
    if dialect not in DIALECTS:
        raise UserError(f"the connection `{found.id}` is of type `{found.type}`\n  set `connection.dialect`")
    for problem in place.connection.misfits(dialect):
        raise UserError(f"{problem.cause}\n  {problem.fix}")
    wanted = ("database", *DIALECTS[dialect].keys)
    given = _keys_of(found, dialect) | place.connection.model_dump(by_alias=True, exclude_none=True)
    keys = {"port": DIALECTS[dialect].port, **{key: given[key] for key in wanted if given.get(key)}}
    keys = {key: value for key, value in keys.items() if value}
    if "sslrootcert" in keys:
        keys.setdefault("sslmode", "verify-full")
    for key in ("database",) if dialect == "sqlite" else _FILES:
        if key in keys:
            keys[key] = str(folder / Path(keys[key]).expanduser())
            if key in _FILES and not Path(keys[key]).is_file():
                raise UserError(
                    f"`{key}` names {keys[key]}, which is no file\n  give its path from the config's folder"
                )
    needed = ["database", *{"sqlite": [], "snowflake": ["account"]}.get(dialect, ["host"])]
    if login and login.type == "key" and "sslcert" in wanted:
        needed.append("sslcert")
    for key in needed:
        if key not in keys:
            raise UserError(f"`{key}` is not set\n  add it to `connection`, or to the Airflow connection `{found.id}`")
    return Endpoint(dialect, keys, login, found)


def _keys_of(found: connections.Connection, dialect: str) -> dict[str, Any]:
    """An Airflow connection's fields, read as the dialect's own provider reads them."""
    keys = {"host": found.host, "port": found.port, "user": found.login}
    if dialect == "sqlite":
        return {"database": found.host or found.schema}
    if dialect == "snowflake":
        return keys | {"schema": found.schema} | found.extra
    tls = found.extra.get("ssl")
    if dialect == "mysql" and isinstance(tls, dict):
        keys |= {"sslrootcert": tls.get("ca"), "sslcert": tls.get("cert"), "sslkey": tls.get("key")}
    if mode := str(found.extra.get("ssl_mode") or "").lower():
        modes = {"disabled": "disable", "preferred": "prefer", "required": "require", "verify_ca": "verify-ca"}
        keys["sslmode"] = modes.get(mode, "verify-full")
    return keys | {"database": found.schema} | {key: found.extra[key] for key in TLS_KEYS if key in found.extra}
