"""The check types for market data."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from wia_airflow.spec.checks import Check, NoParams
from wia_airflow.spec.market import MarketData
from wia_airflow.spec.market.place import MarketPlace
from wia_airflow.spec.model import Problem
from wia_airflow.spec.signatures import SignatureText


class MarketCheck(Check):
    columns_taken = "none"
    per_row = False
    source_type = "market"
    severity: Literal["blocker", "critical", "warning"] = "warning"
    """`warning` logs, and `blocker` fails the run."""


class NoGaps(MarketCheck):
    """For a market source: no bar is missing, and no trade or book is known to be."""

    implementation = "wia_airflow.market.checks:no_gaps"
    check_type: Literal["no_gaps"]
    params: NoParams | None = None


class AllPairs(MarketCheck):
    """For a market source: every pair of the universe is there."""

    implementation = "wia_airflow.market.checks:all_pairs"
    check_type: Literal["all_pairs"]
    params: NoParams | None = None


class TwinParams(MarketPlace):
    signature: SignatureText | None = None
    """The dataset to compare with. Default: this one's `realtime` twin, in Postgres unless `path` is given."""
    relative_error: float = Field(1e-9, ge=0)
    """By how much two numbers may differ, as a share of the greater."""

    def twin_of(self, data: MarketData) -> MarketData:
        if self.signature:
            return MarketData.named(self.signature)
        kept_as = "postgres" if not self.path else "parquet" if data.storage == "postgres" else data.storage
        return MarketData(data.signature.but(download_mode="realtime", data_format=kept_as))

    def problems_for(self, data: MarketData) -> Iterator[Problem]:
        twin = self.twin_of(data)
        if (twin.kind, twin.exchange) != (data.kind, data.exchange):
            yield Problem(("signature",), "a twin holds the same data type and exchange", "correct the signature")
        yield from self.misplaced(twin)


class MatchesTwin(MarketCheck):
    """For a windowed market source: its realtime twin has the same rows in the window, with the same values."""

    implementation = "wia_airflow.market.checks:matches_twin"
    check_type: Literal["matches_twin"]
    params: TwinParams
