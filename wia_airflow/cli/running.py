"""Runs a pipeline in this process: with a progress bar, a short account, and a clean stop on a signal."""

import logging
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout

from wia_airflow.batch.run import GRACE_SECONDS, Request, Run, now
from wia_airflow.batch.workspace import Workspace
from wia_airflow.cli.common import print_json, say
from wia_airflow.errors import CancelledError, WiaError
from wia_airflow.lineage.emitting import reported
from wia_airflow.spec.config import Config
from wia_airflow.stages.manifest import Manifest
from wia_airflow.stages.records import Record
from wia_airflow.stages.runner import Task


def run_each(configs: Sequence[Config], run: Callable[[Config], Record], as_json: bool) -> int:
    """One after the other, until one is cancelled. Gives the exit status."""
    records = []
    for config in configs:
        records.append(run(config))
        if records[-1].status == "cancelled":
            break
    if as_json:
        dumped = [record.model_dump(mode="json") for record in records]
        print_json(dumped if len(configs) > 1 else dumped[0])
    return int(any(record.status != "completed" for record in records))


def run_here(config: Config, request: Request, first: Callable[[Run], Manifest] | None = None) -> Record:
    """The run's record, whether it succeeded or not."""
    run = Run(config, request)
    task = Task(run, alone=True)
    try:
        with (
            redirect_stdout(sys.stderr),  # What a step prints is no result.
            _account(),
            reported(run, lambda: task.record.model_dump(mode="json")),
            progress_bar(run),
            _stopped_by_signals(run),
        ):
            task.everything(first)
    except WiaError as error:
        say(str(error))
    except Exception as error:
        say(str(error) if isinstance(error, OSError) else traceback.format_exc())
    record = task.record
    counts = (
        f"{record.records_extracted:,} extracted, {record.records_loaded:,} loaded, {record.records_failed:,} failed"
    )
    say(f"{config.pipeline.id}: {record.status} in {record.duration_seconds:.1f} s; {counts}")
    return record


@contextmanager
def progress_bar(work: Workspace) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.completed:,} rows"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        shown: dict[str, TaskID] = {}

        def update(activity: str, done: int, total: int | None) -> None:
            if activity not in shown:
                for old in shown.values():
                    bar.remove_task(old)
                shown.clear()
                shown[activity] = bar.add_task(activity, total=total)
            bar.update(shown[activity], completed=done)

        work.on_progress = update
        yield


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def _account() -> Iterator[None]:
    log, handler = logging.getLogger("wia_airflow"), _Say()
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


@contextmanager
def _stopped_by_signals(run: Run) -> Iterator[None]:
    def cancel(*_: object) -> None:
        run.stop(CancelledError("the run was cancelled"))
        run.break_off_soon()

    handlers = {signal.SIGINT: cancel, signal.SIGTERM: cancel, signal.SIGALRM: lambda *_: run.checkpoint()}
    with ExitStack() as restore:
        for number, handler in handlers.items():
            restore.callback(signal.signal, number, signal.signal(number, handler))
        restore.callback(signal.alarm, 0)
        signal.alarm(int((run.deadline - now()).total_seconds()) + GRACE_SECONDS)
        yield
