"""Puts rejected rows back into the source or step that they were taken from, and checks them there."""

from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.rejects import ABOUT, FILE, ROW, Rejects
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import stage
from wia_airflow.batch.types import common_type, visible
from wia_airflow.batch.workspace import Workspace
from wia_airflow.contracts import intake
from wia_airflow.contracts.shaping import shaped
from wia_airflow.engines import apart, casts, engine_of, reworked, selected
from wia_airflow.formats import Part
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import Landed, land
from wia_airflow.formats.names import snake_case
from wia_airflow.sources import Extraction
from wia_airflow.stages.extract import reading_of
from wia_airflow.stages.manifest import Manifest
from wia_airflow.stages.overtaken import without_overtaken
from wia_airflow.stages.quality import screen

_KEPT_AS = {FILE: "_wia_first_file", ROW: "_wia_first_row"}
"""Where a row first came from travels with it, in case it is rejected again."""


def rejoin(
    run: Run, ledger: Ledger, manifest: Manifest, table: str, arrived: list[Dataset], held: list[Rejects]
) -> Manifest:
    """Leave the engine's `table` with the rows that pass, of the `held` and those that `arrived` through its step."""
    engine, parts, misfits = engine_of(run), list(arrived), list[Rejects]()
    for each in held:
        rows = _renamed(run, each.rows, {name: _KEPT_AS.get(name) for name in ABOUT.names})
        if table in run.config.named_sources:
            if each.failed == "parsing":
                batch = intake.from_records(run, table, reading_of(run, table, ledger), rows)
            else:
                batch = _typed(run, ledger, table, rows, as_read=each.failed == "typing")
            rows = batch.rows
            misfits += (misfit.but(table=table) for misfit in batch.rejects)
        parts.append(rows)
    if table == run.config.published:
        parts = [shaped(run, part) for part in parts]
    engine.attach(table, rows := apart(run, _joined, parts) if parts[1:] else parts[0])
    if table == run.config.published:
        manifest = manifest.but(tally=manifest.tally.but(transformed=rows.count))
    screened = screen(run, manifest.but(tables={table: rows}, rejects=()), table)
    if table == run.config.published:
        screened = without_overtaken(run, ledger, screened)
    kept = _renamed(run, screened.tables[table], dict.fromkeys(_KEPT_AS.values()))
    engine.attach(table, kept)
    again = (each.but(rows=_with_first_place(run, each.rows)) for each in (*misfits, *screened.rejects))
    return screened.but(tables={table: kept}, rejects=(*manifest.rejects, *again))


def _typed(run: Run, ledger: Ledger, source: str, rows: Dataset, as_read: bool) -> Extraction:
    """The rows under the types that the source has today. Those that are still `as_read` are taken in like new ones."""
    reading, names = reading_of(run, source, ledger), rows.columns.names
    declared = {name if name in names else snake_case(name): kind for name, kind in reading.declared.items()}
    if as_read:  # Their values were kept as text, and not every type shows in text.
        unseen = {name: kind for name, kind in reading.known.items() if not casts.can_infer(kind)}
        declared = {name: kind for name, kind in unseen.items() if name not in reading.wanted} | declared
    reading = replace(
        reading,
        declared={name: kind for name, kind in declared.items() if name in names},
        wanted=reading.wanted if as_read else {},
        keep_names=True,
        quarantine=True,
        final=False,
    )
    text = frozenset(field.name for field in visible(rows.columns) if as_read and field.type == pa.string())
    batch = Extraction(*apart(run, partial(_landed, reading, text), rows))
    return intake.accepted(run, source, reading, batch) if as_read else batch


def _landed(reading: Reading, untyped: frozenset[str], work: Workspace, rows: Dataset) -> Landed:
    return land([Part(["quarantine"], rows.columns, rows.batches, untyped)], reading, work)


def _joined(work: Workspace, parts: list[Dataset]) -> Dataset:
    types: dict[str, pa.DataType] = {}
    for field in chain.from_iterable(part.columns for part in parts):
        types[field.name] = common_type(types.get(field.name, field.type), field.type) or types[field.name]
    return stage(work, pa.schema(types), chain.from_iterable(part.batches() for part in parts))


def _renamed(run: Run, rows: Dataset, names: dict[str, str | None]) -> Dataset:
    """The rows with some columns under new names, or with None left out."""
    kept = {old: new for old in rows.columns.names if (new := names.get(old, old))}
    return _selected(run, rows, list(kept), pa.schema([rows.columns.field(old).with_name(kept[old]) for old in kept]))


def _with_first_place(run: Run, rows: Dataset) -> Dataset:
    if _KEPT_AS[FILE] not in rows.columns.names:
        return rows
    own = [field for field in rows.columns if field.name not in (*_KEPT_AS.values(), *ABOUT.names)]
    schema = pa.schema([*own, *ABOUT])
    return _selected(run, rows, [_KEPT_AS.get(name, name) for name in schema.names], schema)


def _selected(run: Run, rows: Dataset, names: list[str], schema: pa.Schema) -> Dataset:
    return reworked(run, rows, partial(selected, names, schema, final=True)).but(spans=())
