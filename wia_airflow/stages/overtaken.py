"""Keeps a replayed row from replacing a newer one, in the cases where a merge's order does not see to that."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from wia_airflow.batch.commit import ORDER, Merge
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.rejects import Rejects
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import Stager, stage
from wia_airflow.batch.types import visible
from wia_airflow.batch.workspace import Workspace
from wia_airflow.destinations import destination_of
from wia_airflow.engines import RowTest, apart, duck, engine_of
from wia_airflow.engines.embedded.scans import INDEX, scan
from wia_airflow.spec.partitions import Partition
from wia_airflow.spec.sql import identifier
from wia_airflow.stages.contract import fit_to_publish
from wia_airflow.stages.keyed import listed, merge_of
from wia_airflow.stages.manifest import Manifest
from wia_airflow.stages.quarantine import Quarantine
from wia_airflow.stages.reread import levels_of, partitions_of

_DOUBT = "a later run may have published this key, and no `order_by` says which row is newer"


def without_overtaken(run: Run, ledger: Ledger, manifest: Manifest) -> Manifest:
    """Rows that a later one has superseded count as loaded, and go. Where nobody can tell, they stay."""
    table, engine = run.config.published, engine_of(run)
    rows = manifest.tables[table]
    if not (rows.count and (run.config.keyed or run.config.mode == "overwrite_partitions")):
        return manifest
    since = list(Quarantine(run.config.pipeline.id).since(manifest.extracted_at))
    comparable = fit_to_publish(run, manifest).tables[table]  # Its keys may be tokens in the destination.
    if not run.config.keyed:
        later = (each for each in since if each.extracted_at > manifest.extracted_at)
        replaced = [name for each in later for name in each.partitions]
        return _without(run, manifest, apart(run, partial(_in_partitions, levels_of(run), replaced), comparable))
    merge, stored = merge_of(run, manifest, rows.columns), None
    if ledger.extracted_at is not None and ledger.extracted_at > manifest.extracted_at:
        engine.attach("_wia_replayed", comparable)
        keys = engine.result(f"SELECT DISTINCT {listed(merge.keys)} FROM _wia_replayed")
        stored = destination_of(run).rows_with(keys)
    deletes = [each.deleted for each in since if each.deleted]
    superseded, doubtful = apart(run, partial(_judge, merge, deletes, stored), comparable)
    manifest, doubtful = _without(run, manifest, superseded), doubtful.filter(pc.invert(superseded))
    if not doubtful.true_count:
        return manifest
    test = RowTest("merge_order", lambda _: doubtful, _DOUBT, merge.keys)
    engine.attach(table, manifest.tables[table])
    kept, rejected = engine.screen(table, [test]).split([test], final=False)
    return manifest.rejecting([Rejects(table=table, failed="checks", rows=rejected)], kept)


def _in_partitions(levels: list[Partition], names: list[str], work: Workspace, rows: Dataset) -> pa.Array:
    return pc.is_in(pa.concat_arrays([*partitions_of(levels, work, rows)]), pa.array(names, pa.string()))


def _judge(
    merge: Merge, deletes: list[Dataset], stored: Dataset | None, work: Workspace, rows: Dataset
) -> tuple[pa.Array, pa.Array]:
    """For each row, whether it is superseded, and whether that is in doubt. `stored` may have been published since."""
    cursor = duck.cursor_of(work)

    def found_in(others: Dataset, *conditions: str) -> str:
        same_key = (f"other.{key} = own.{key}" for key in map(identifier, merge.keys))
        return f"EXISTS (FROM ({scan(cursor, others)}) AS other WHERE {' AND '.join([*same_key, *conditions])})"

    superseded, doubtful = ["false"], "false"
    if deletes and ORDER in rows.columns.names:
        keys = stage(work, deletes[-1].columns, (batch for each in deletes for batch in each.batches()))
        superseded.append(found_in(keys, f"other.{ORDER} > own.{ORDER}"))
    if stored:
        compared = [merge.order] if merge.order else visible(rows.columns).names
        same = [f"other.{name} IS NOT DISTINCT FROM own.{name}" for name in map(identifier, compared)]
        if {*compared} <= {*stored.columns.names}:
            superseded.append(found_in(stored, *same))
        if not (merge.order and merge.order in stored.columns.names):
            doubtful = found_in(stored)
    with duck.blaming(work, "comparing the rows with those published since"):
        verdicts = cursor.sql(f"""
            SELECT superseded, doubtful AND NOT superseded FROM (
                SELECT {INDEX}, {" OR ".join(superseded)} AS superseded, {doubtful} AS doubtful
                FROM ({scan(cursor, rows, numbered=True)}) AS own
            ) ORDER BY {INDEX}""").to_arrow_table()
    return verdicts[0].combine_chunks(), verdicts[1].combine_chunks()


def _without(run: Run, manifest: Manifest, superseded: pa.Array) -> Manifest:
    table = run.config.published
    if not superseded.true_count:
        return manifest
    kept = apart(run, partial(_filtered, pc.invert(superseded)), manifest.tables[table])
    return manifest.but(tables={table: kept}, tally=manifest.tally.but(loaded=superseded.true_count))


def _filtered(stays: pa.Array, work: Workspace, rows: Dataset) -> Dataset:
    offset = 0
    with Stager(work, rows.columns, final=True) as kept:
        for batch in rows.batches():
            kept.write(batch.filter(stays.slice(offset, len(batch))))
            offset += len(batch)
    return kept.dataset
