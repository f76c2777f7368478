"""Lands rows whose columns change between being read and being typed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.staging import stage
from wia_airflow.batch.workspace import Workspace
from wia_airflow.formats import Part, Spelling
from wia_airflow.formats.arrays import no_rows
from wia_airflow.formats.inference import Reading
from wia_airflow.formats.landing import Landed, land


def draft_of(reading: Reading) -> Reading:
    """For a first landing, which rejects no value: a column that is to get a declared type stays text."""
    declared = {**reading.wanted, **{reading.name_of(name): kind for name, kind in reading.declared.items()}}
    wanted = {name: kind if pa.types.is_nested(kind) else pa.string() for name, kind in declared.items()}
    return replace(reading, declared={}, wanted=wanted, final=False)


def land_again(
    origin: str,
    batches: Callable[[], Iterator[pa.RecordBatch]],
    reading: Reading,
    work: Workspace,
    flatten: bool,
    spelling: Spelling | None = None,
) -> Landed:
    """Land drafted rows for good. `batches` gives at least one, if only for its columns."""
    first = next(batches())
    read = (lambda: map(flattened, batches())) if flatten else batches
    columns = (flattened(first) if flatten else first).schema
    # Dates below the top level have stayed text so far.
    dates = {field.name for field in columns if field.type == pa.string() and field.name not in first.schema.names}
    undecided, looks_like = set(dates), r"\d+[-/.]\d+[-/.]\d" if spelling else r"\d{4}-\d\d-\d\d"
    for batch in read():
        for name in list(undecided):
            if len(values := batch[name].drop_null()):
                undecided.remove(name)
                dates -= set() if re.match(looks_like, values[0].as_py()) else {name}
        if not undecided:
            break
    return land([Part([origin], columns, read, frozenset(dates), spelling=spelling)], reading, work)


def batches_of(rows: Dataset) -> Iterator[pa.RecordBatch]:
    yield no_rows(rows.columns)
    yield from rows.batches()


def flattened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A column `a_b` for each field `b` of a struct `a`, at any depth. Arrays and maps stay whole."""

    def leaves(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        if pa.types.is_struct(values.type):
            for inner, child in zip(values.type.names, values.flatten(), strict=True):
                yield from leaves(f"{name}_{inner}", child)
        else:
            yield name, values

    found = [leaf for column in zip(batch.schema.names, batch.columns, strict=True) for leaf in leaves(*column)]
    return pa.RecordBatch.from_arrays([values for _, values in found], [name for name, _ in found])


def with_earlier_columns(rows: Dataset, names: Sequence[str], reading: Reading, work: Workspace) -> Dataset:
    """Steps and checks may name a column that no record of this batch happens to have."""
    missing = [(name, reading.known.get(name, pa.null())) for name in names if name not in rows.columns.names]
    if not missing:
        return rows
    return stage(work, pa.schema([*rows.columns, *missing]), rows.batches(), reading.final).but(spans=rows.spans)
