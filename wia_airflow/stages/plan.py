"""Fills the commit for a checked batch: the one place where a pipeline's kind and mode become what is replaced."""

from wia_airflow.batch.commit import Commit, Everything, Merge, Origins, Partitions, Scope
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.run import Run
from wia_airflow.destinations import destination_of
from wia_airflow.errors import UserError
from wia_airflow.stages import history, keyed
from wia_airflow.stages.evolution import evolve
from wia_airflow.stages.manifest import Manifest


def plan(run: Run, manifest: Manifest, ledger: Ledger) -> Commit | None:
    """The commit, or None if the batch would change nothing."""
    config, rows = run.config, manifest.tables[run.config.published]
    refresh = run.request.full_refresh or ledger.starts_anew
    if refresh and ledger.sequence:
        _refuse_to_lose_history(run)
    origin = str(run.window) if config.mode == "append" and config.kind != "incremental" else None
    replaces = Origins() if manifest.replayed else Everything() if refresh else _scope(run, manifest, origin)
    deleting = manifest.deletes and manifest.deletes.count
    idle = not (rows.count or deleting or manifest.rejects) and manifest.progress in (None, ledger.progress)
    idle = idle and not manifest.replayed
    if idle and config.kind == "incremental" and replaces == Origins() and (ledger.sequence or not rows.columns):
        return None
    everything = isinstance(replaces, Everything)
    existing = ledger.columns if ledger.sequence or everything else destination_of(run).foreign_columns()
    own = history.VALIDITY if config.mode == "scd2" else None
    rows, schema = evolve(run, rows, ledger, existing, everything, own)
    merge = None
    if config.mode == "scd2" and rows.columns:
        rows, merge = history.versions(run, manifest, rows, existing is not None and not everything)
    elif config.mode == "merge" and rows.columns:
        rows, merge = keyed.latest(run, manifest, rows)
        # A slow transaction can leave a row with an older stamp than it had. Only the latest read can be trusted so.
        trusted = manifest.current and manifest.based_on == ledger.sequence and not config.destination.order_by
        merge = Merge(merge.keys) if trusted and merge.keys == manifest.keys else merge
    commit = Commit(
        id=manifest.id,
        pipeline_id=config.pipeline.id,
        pipeline_version=config.pipeline.version,
        based_on=manifest.based_on,
        extracted_at=manifest.extracted_at,
        replaces=replaces,
        rows=rows,
        schema=schema,
        merge=merge,
        origin=origin,
        rerun_of=ledger.rejects.get(manifest.replayed[0]) if manifest.replayed else _rerun_of(run),
        window=run.window if config.kind == "windowed" and config.mode in ("append", "overwrite") else None,
        continues=run.continuing,
        progress=manifest.progress,
        reset=refresh,
        rejected=manifest.tally.failed,
        replayed=manifest.replayed,
        newest={check.check_id: check.newest for check in manifest.tally.checks if check.newest is not None},
        source_columns=manifest.source_columns,
        lineage={
            "execution_id": run.request.execution_id,
            "sources": [source.dataset_id for source in manifest.tally.sources.values()],
            "steps": [step.step_id for step in config.transformations],
            "checks": {check.check_id: check.passed for check in manifest.tally.checks},
        },
    )
    if ledger.has_rows_of(commit) and not manifest.replayed:
        _refuse_if_mostly_rejected(run, manifest)
    return commit


def _scope(run: Run, manifest: Manifest, origin: str | None) -> Scope:
    if run.config.mode == "overwrite":
        return Everything()
    if run.config.mode == "overwrite_partitions":
        return Partitions()
    if run.config.keyed and not isinstance(manifest.replaces, Everything):
        return Origins()  # Rows that are read again meet their earlier selves by key.
    return manifest.replaces or Origins(names=(origin,) if origin else ())


def _rerun_of(run: Run) -> str | None:
    """Names what this batch has read, if a later one can read just that again and so reject the same rows."""
    if run.config.kind == "incremental":
        return str(run.window) if run.rereads else None
    return str(run.window) if run.config.kind == "windowed" or run.config.mode == "append" else "snapshot"


def _refuse_to_lose_history(run: Run) -> None:
    config = run.config
    recoverable = config.mode != "scd2" and all(source.keeps_history for source in config.named_sources.values())
    if config.kind == "snapshot" and config.mode in ("append", "overwrite_partitions") and run.request.full_refresh:
        recoverable = False  # The source has only its latest state.
    if not recoverable and not config.destination.allow_history_loss:
        raise UserError(
            "a full refresh would lose history that the source cannot give back\n"
            "  set `destination.allow_history_loss: true` if that is what you want"
        )


def _refuse_if_mostly_rejected(run: Run, manifest: Manifest) -> None:
    limit = run.config.pipeline.max_rejected
    for table, share in manifest.rejected_share.items():
        if share > limit:
            raise UserError(
                f"{share:.0%} of the rows of `{table}` were rejected, so the rest will not replace what is published\n"
                f"  mend the data or the checks, or raise `pipeline.max_rejected` above {limit:g}"
            )
