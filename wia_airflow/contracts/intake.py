"""What contracts ask of a source: the types to read, values to decrypt, and rows that its JSON Schema allows."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, cast

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.rejects import CHECKS, RAW, Rejects
from wia_airflow.batch.run import Run
from wia_airflow.batch.types import arrow_type
from wia_airflow.batch.workspace import Workspace
from wia_airflow.engines import apart
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import land
from wia_airflow.sources import Extraction

if TYPE_CHECKING:
    from wia_airflow.contracts.json_schema import JsonSchema


def reading_for(run: Run, name: str, reading: Reading) -> Reading:
    """Rows that no step changes are read under the contract's types, so `1.50` is no number on its way to text."""
    config, encrypted = run.config, run.config.named_sources[name].decrypt
    listed = [column for column in config.columns if not column.dropped] if name == config.published else []
    wanted = {each: arrow_type(column.type) for column in listed if column.type for each in column.names}
    reading = replace(reading, wanted=wanted | dict.fromkeys(encrypted, arrow_type("string")))
    schema_file = getattr(config.named_sources[name], "schema_file", None) or ""
    if not schema_file.lower().endswith(".json"):
        return reading
    from wia_airflow.contracts.json_schema import JsonSchema

    return replace(reading, judge=JsonSchema(config.folder / schema_file, run.sealed))


def validated(run: Run, reading: Reading, batch: Extraction) -> Extraction:
    """The batch without the rows that break the source's JSON Schema, unless its reader has seen to that."""
    if reading.judge is None or reading.judge.applied:
        return batch
    return apart(run, partial(_screened, reading), batch)


def _screened(reading: Reading, work: Workspace, batch: Extraction) -> Extraction:
    rows, rejected = cast("JsonSchema", reading.judge).screen(work, batch.rows, reading.quarantine, reading.final)
    failed: Literal["parsing", "typing"] = "parsing" if RAW in rows.columns.names else "typing"
    rejects = [Rejects(table="", failed=failed, rows=rejected)] if rejected else []
    return replace(batch, rows=rows, rejects=(*batch.rejects, *rejects))


def accepted(run: Run, name: str, reading: Reading, batch: Extraction) -> Extraction:
    """The batch as steps may see it."""
    batch = validated(run, reading, batch)
    if names := run.config.named_sources[name].decrypt:
        from wia_airflow.contracts.ciphers import decrypted

        batch = replace(batch, rows=decrypted(run, batch.rows, names))
    return batch


def has_records(rejected: Dataset) -> bool:
    """Whether rows that are in quarantine as text include JSON records that only broke their schema."""
    return any("schema" in batch[0].flatten().unique().to_pylist() for batch in rejected.batches([CHECKS]))


def from_records(run: Run, name: str, reading: Reading, held: Dataset) -> Extraction:
    """Take such records in again. Their text is the first column, and the others stay with them."""
    reading = replace(reading, known={**reading.declared, **reading.known}, quarantine=True, final=False)
    return accepted(run, name, replace(reading, judge=None), apart(run, partial(_reparsed, reading), held))


def _reparsed(reading: Reading, work: Workspace, held: Dataset) -> Extraction:
    from wia_airflow.formats.json import json_part

    texts = _screened(reading, work, Extraction(held)) if reading.judge else Extraction(held)
    parts = [json_part("quarantine", texts.rows.batches, held.columns.remove(0), reading, work)]
    rows, misfits = land(parts, reading, work) if texts.rows.count else (Dataset(columns=held.columns.remove(0)), ())
    return Extraction(rows, (*texts.rejects, *misfits))
