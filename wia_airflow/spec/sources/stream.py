from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from wia_airflow.spec.model import Identifier, Problem, Text
from wia_airflow.spec.pipeline import CONTINUOUS
from wia_airflow.spec.sources import SourceSpec
from wia_airflow.spec.streams import StreamPlace

if TYPE_CHECKING:
    from wia_airflow.spec.config import Config


class StreamSourceSpec(StreamPlace, SourceSpec):
    """A Kafka topic. A run reads from the saved offsets to those that it saw at its start."""

    implementation = "wia_airflow.sources.stream:StreamSource"

    type: Literal["stream"]
    extraction_mode: Literal["incremental"] = "incremental"
    """A run always continues from the saved offsets."""
    start_from: Literal["earliest", "latest"] = "earliest"
    """Where the first run starts."""
    message_columns: dict[Literal["key", "partition", "offset", "timestamp"], Identifier] = {}
    """Columns to add, such as `{key: order_id, offset: kafka_offset}`. A field named like the key's column stays."""
    key_format: Literal["string", "bytes", "integer", "long", "json", "avro", "protobuf"] = "string"
    """How a key is encoded. The fields of a key that is a record tell which row a tombstone deletes."""
    nested: Literal["keep", "flatten"] = "keep"
    """Whether a record within a record is a struct column, or a column per field."""
    on_lost_offsets: Literal["fail", "skip"] = "fail"
    """What happens if retention has removed messages that were never read."""
    group_id: Text | None = None
    """A consumer group that is told the offsets after each commit, for tools that watch lag. It is never read."""
    batch_seconds: float = Field(5, gt=0, le=3600)
    """Under `@continuous`: how often what has arrived is published."""

    @property
    def knows_keys(self) -> bool:
        return "key" in self.message_columns

    @property
    def has_watermark(self) -> bool:
        return False

    @property
    def keeps_history(self) -> bool:
        return False

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if len({name.lower() for name in self.message_columns.values()}) < len(self.message_columns):
            yield Problem(("message_columns",), "two of these columns share a name", "give each its own")
        if self.key_format in ("avro", "protobuf") and not self.schema_registry:
            yield Problem(("key_format",), f"{self.key_format} keys need a `schema_registry`", "add it")
        if self.schema_registry and self.schema_file:
            yield Problem(("schema",), "the registry gives each message's schema", "remove `schema`")

    def problems_in(self, config: "Config") -> Iterator[Problem]:
        if "batch_seconds" in self.model_fields_set and config.pipeline.schedule != CONTINUOUS:
            yield Problem(("batch_seconds",), f'`batch_seconds` needs `schedule: "{CONTINUOUS}"`', "remove it")
        if "key_format" in self.model_fields_set and not (self.knows_keys or config.keyed):
            fix = "add `message_columns: {key: name}`, or remove it"
            yield Problem(("key_format",), f"`key_format` has no effect: no key is read under `{config.mode}`", fix)


SPEC = StreamSourceSpec
