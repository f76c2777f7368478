"""What stream sources and stream destinations share: a topic, its cluster, and how its messages are encoded."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from wia_airflow.spec.authentication import Authentication, ServiceUrl
from wia_airflow.spec.formats import SchemaFile
from wia_airflow.spec.model import Model, Problem, Text, Texts, invalid

MessageFormat = Literal["json", "avro", "protobuf"]
SCHEMA_ENDINGS = {"json": ".json", "avro": ".avsc", "protobuf": ".proto"}
FIXED_OPTIONS: dict[str, Any] = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
"""The consumer's settings that loading each message once rests on."""
_RESERVED = {*FIXED_OPTIONS, "group.id", "transactional.id", "enable.idempotence", "acks", "request.required.acks"}


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise invalid(f"`{name}` is not a topic name", "use up to 249 letters, digits, `.`, `_` and `-`")
    return name


Topic = Annotated[Text, AfterValidator(_topic)]


class Cluster(Model):
    bootstrap_servers: Texts = []
    """Brokers as `host:port`. Default: those of the Airflow connection."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"] | None = None
    """Default: `SASL_SSL` with credentials, `SSL` with a certificate file, else `PLAINTEXT`."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    """How a login and password are sent. Default: `PLAIN`."""
    ca_file: str | None = None
    """A PEM file, relative to the config, with the authority that signed the brokers' certificates."""
    certificate_file: str | None = None
    """For mutual TLS: our certificate, as a PEM file."""
    key_file: str | None = None
    """For mutual TLS: its private key."""
    timeout_seconds: float = Field(60, ge=1, le=900)
    """How long the cluster may stay silent."""
    options: dict[str, Text | bool] = {}
    """Further librdkafka settings, such as `message.max.bytes`."""

    def problems(self) -> Iterator[Problem]:
        for name in sorted(self.options):
            if name.removeprefix("topic.") in _RESERVED:
                yield Problem(("options", name), f"`{name}` is set so that each message counts once", "remove it")
            if name.endswith(("password", "secret", "key.pem", "passphrase")):
                yield Problem(("options", name), f"`{name}` is a secret", "put it in the connection's extra")
        if bool(self.certificate_file) != bool(self.key_file):
            yield Problem(("key_file",), "`certificate_file` and `key_file` go together", "give both")
        if protocol := self.security_protocol:
            for key, needed in (("ca_file", "SSL"), ("certificate_file", "SSL"), ("sasl_mechanism", "SASL")):
                if getattr(self, key) and needed not in protocol:
                    fix = f"remove it, or choose a `security_protocol` with {needed}"
                    yield Problem((key,), f"`{key}` has no effect under `{protocol}`", fix)


class SchemaRegistry(Model):
    type: Literal["confluent", "glue"] = "confluent"
    """Confluent Schema Registry, or one that speaks its API; or AWS Glue Schema Registry."""
    url: ServiceUrl | None = None
    """Confluent: where it is."""
    ca_file: str | None = None
    """Confluent: a PEM file, relative to the config, with the authority that signed its certificate."""
    credentials_secret: Text | None = None
    """An Airflow connection id: a login and password for Confluent, an Amazon connection for Glue."""

    def problems(self) -> Iterator[Problem]:
        if self.type == "confluent" and not self.url:
            yield Problem(("url",), "a Confluent registry needs its `url`", "add it, or set `type: glue`")
        for key in sorted({"url", "ca_file"} & self.model_fields_set if self.type == "glue" else ()):
            yield Problem((key,), f"`{key}` means nothing for Glue", "the Amazon connection says where it is")
        if self.ca_file and self.url and self.url.lower().startswith("http:"):
            yield Problem(("ca_file",), "`ca_file` has no effect without TLS", "use an `https://` URL, or remove it")


class StreamPlace(Model):
    connection: Cluster = Field(default_factory=Cluster)
    """How the Kafka cluster is reached."""
    authentication: Authentication | None = None
    """SASL: `basic` and `key` send the connection's login and password, `oauth` fetches tokens with them."""
    topic: Topic
    """The topic."""
    format: MessageFormat = "json"
    """How a message's value is encoded."""
    schema_registry: SchemaRegistry | None = None
    """Where the schemas are kept. Each message then names its own."""
    schema_file: SchemaFile | None = Field(None, alias="schema")
    """A JSON Schema, `.avsc` or `.proto` file, relative to the config, that describes the values."""
    message: str | None = None
    """Protobuf: the message that is a row, if the `.proto` file leaves a choice."""

    @property
    def extra(self) -> str:
        return "kafka"

    def dataset_id(self, folder: Path) -> str:
        brokers = sorted(each.strip() for given in self.connection.bootstrap_servers for each in given.split(","))
        cluster = brokers[0] if brokers else self.authentication and self.authentication.credentials_secret
        return f"kafka://{cluster}/{self.topic}"

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        cluster, login, ending = self.connection, self.authentication, SCHEMA_ENDINGS[self.format]
        if not (cluster.bootstrap_servers or login):
            yield Problem(("connection",), "the brokers are not named", "add `connection.bootstrap_servers`")
        if login and (login.type == "token" or (login.type == "oauth" and not login.token_url)):
            yield Problem(("authentication", "type"), "Kafka takes no fixed token", "use `oauth` with a `token_url`")
        if login and login.type == "oauth" and cluster.security_protocol in ("PLAINTEXT", "SSL"):
            cause = f"`{cluster.security_protocol}` sends no token"
            yield Problem(("connection", "security_protocol"), cause, "use `SASL_SSL`, which is the default")
        if cluster.sasl_mechanism and (not login or login.type == "oauth"):
            fix = "add `authentication` of type `basic`, or remove it"
            yield Problem(("connection", "sasl_mechanism"), "`sasl_mechanism` needs a login and password", fix)
        if self.format != "json" and not (self.schema_registry or self.schema_file):
            cause = f"{self.format} messages do not describe themselves"
            yield Problem(("format",), cause, f"add `schema_registry`, or name a `{ending}` file in `schema`")
        if self.schema_file and not self.schema_file.lower().endswith(ending):
            yield Problem(("schema",), f"this is no schema for {self.format}", f"name a `{ending}` file")
        if self.message and not (self.format == "protobuf" and self.schema_file):
            yield Problem(("message",), "`message` picks from a `.proto` file in `schema`", "remove it")
