"""Has Spark's executors write a commit's plain files. The driver only links the finished ones."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from uuid import uuid4

from wia_airflow.batch.commit import Commit
from wia_airflow.batch.run import Run
from wia_airflow.batch.workspace import Workspace
from wia_airflow.destinations.file.drafts import Drafts, Naming
from wia_airflow.destinations.file.holdings import Holding
from wia_airflow.destinations.file.intents import Books
from wia_airflow.engines import R, T, spread
from wia_airflow.formats import Format
from wia_airflow.storage import File, locate

Encoded = tuple[str, File, Holding]
"""A staged file with the partition folder that it is for."""


class SpreadDrafts(Drafts):
    work: Run

    def each(self, task: Callable[[Drafts, Naming, T], R], names: Naming, items: Sequence[T]) -> list[R]:
        done = spread(self.work, partial(_carry_out, self._books, self.format, self.commit, task), items)
        for partition, file, held in (each for _, encoded in done for each in encoded):
            self.link(names(partition), file, held)
        return [result for result, _ in done]


def _carry_out(
    books: Books, kind: Format, commit: Commit, task: Callable[[Drafts, Naming, T], R], work: Workspace, item: T
) -> tuple[R, list[Encoded]]:
    """One task, on an executor."""
    with _StagedDrafts(books, kind, commit, work) as drafts:
        return task(drafts, lambda partition: partition, item), drafts.staged


class _StagedDrafts(Drafts):
    """Drafts that go to staging, each under the name of its partition, rather than to their places."""

    def __init__(self, books: Books, kind: Format, commit: Commit, work: Workspace) -> None:
        super().__init__(books, kind, commit, work)
        self.staged: list[Encoded] = []

    def _draft(self, cleanup: ExitStack) -> Path:
        return cleanup.enter_context(self.work.scratch_file())

    def _promise(self, name: str, path: Path, held: Holding, cleanup: ExitStack) -> None:
        with cleanup:
            (place := self.work.staging / uuid4().hex).copy_from(locate(str(path)))
        self.staged += [(name, file, held) for file in filter(None, [place.stat()])]
