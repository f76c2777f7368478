"""The `source` section. Each module here describes one `type` as its `SPEC`."""

from typing import Annotated, Any, Literal

from wia_airflow.registry import Registry, modules_of
from wia_airflow.spec.ends import End
from wia_airflow.spec.model import OneOf, Texts
from wia_airflow.spec.typenames import TypeText
from wia_airflow.spec.windows import Window


class SourceSpec(End):
    extraction_mode: Literal["full", "incremental", "cdc"] = "full"
    """Whether a run reads everything, or continues from saved progress."""
    columns: dict[str, TypeText] = {}
    """Types for some or all columns. Undeclared text gets a type only if every value survives it."""
    on_bad_row: Literal["fail", "quarantine"] = "fail"
    """What a row that does not parse or fit its type causes."""
    decrypt: Texts = []
    """Columns that another pipeline has encrypted with a key of `pipeline.protection_secret`. Steps and checks see
    them in clear; they are encrypted again unless `columns` says otherwise."""
    column_names: Literal["snake_case", "keep"] = "snake_case"
    """Whether names become `lower_snake_case`."""

    @property
    def incremental(self) -> bool:
        return self.extraction_mode != "full"

    @property
    def windowed(self) -> bool:
        """Whether it reads by the run's window of its own accord, without a template or parameter."""
        return False

    @property
    def default_mode(self) -> str | None:
        """The destination's mode unless told otherwise, if this source has a say in it."""
        return None

    @property
    def order_column(self) -> str | None:
        """The column that `order_by` defaults to, if the rows have no position in a log."""
        return None

    @property
    def has_watermark(self) -> bool:
        """Whether its progress has a `watermark`, which SQL and templates may then use."""
        return self.extraction_mode == "incremental"

    @property
    def first_watermark(self) -> int | float | str | None:
        """The watermark while none is saved, in the form in which one would be."""
        return None

    @property
    def knows_keys(self) -> bool:
        """Whether its extraction can supply `merge_keys`."""
        return False

    @property
    def keeps_history(self) -> bool:
        """Whether a full refresh can read again all that earlier runs have read."""
        return True

    def covered(self, interval: Window) -> Window:
        """The window that an interval of the schedule stands for."""
        return interval

    @classmethod
    def defaults(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The unvalidated config with whatever its `source` implies filled in, such as a schedule or checks."""
        return config


SOURCES: Registry[type[SourceSpec]] = Registry("sources", modules_of(__name__, "SPEC"))
AnySource = Annotated[SourceSpec, OneOf(SOURCES)]
