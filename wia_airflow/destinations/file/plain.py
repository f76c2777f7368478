"""What one file and a folder of files share."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from wia_airflow.batch.commit import Commit, Everything
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.run import Run
from wia_airflow.destinations import Destination, LostRaceError
from wia_airflow.destinations.file.drafts import PENDING, Drafts
from wia_airflow.destinations.file.drafts_spread import SpreadDrafts
from wia_airflow.destinations.file.holdings import Holdings
from wia_airflow.destinations.file.intents import Books, Intent, Layout
from wia_airflow.destinations.file.metadata import sidecar_name
from wia_airflow.destinations.file.plain_tasks import columns_in
from wia_airflow.destinations.file.scopes import require_key
from wia_airflow.engines import apart, has_executors
from wia_airflow.errors import UserError
from wia_airflow.formats import format_named
from wia_airflow.spec.destinations.file import FileDestinationSpec
from wia_airflow.storage import File


class PlainFiles(Destination[FileDestinationSpec]):
    def __init__(self, spec: FileDestinationSpec, run: Run) -> None:
        super().__init__(spec, run)
        self.location = spec.location(run.config.folder, run.render_path)
        file_name = self.location.name if spec.single_file else None
        self.format = format_named(spec.file_format, spec, run.config.folder, file_name)
        self.books = Books(self.location.parent if file_name else self.location, file_name)

    @abstractmethod
    def prepare(self, commit: Commit, before: Ledger, holdings: Holdings, drafts: Drafts) -> tuple[list[str], Layout]:
        """Write the new files. Returns the names of those that they make obsolete, and the new layout."""

    @property
    def name(self) -> str:
        return self.location.url

    def ledger(self) -> Ledger:
        return self.books.latest()[0].ledger

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with (self.books.place / "_lock").lock():
            self._catch_up()
            try:
                yield
            finally:
                # Under the lock, drafts that no intent waits for are those of dead attempts.
                if self.books.place.is_local and self.books.latest()[1]:
                    (self.books.place / PENDING).delete()

    def refuse_unless_ours(self, ledger: Ledger) -> None:
        try:
            super().refuse_unless_ours(ledger)
        except UserError:  # Without a lock, the files may be those of a run that has committed meanwhile.
            super().refuse_unless_ours(self.ledger())

    def apply(self, commit: Commit, before: Ledger, after: Ledger) -> None:
        require_key(commit)
        current = self._catch_up()
        if current.ledger.sequence != before.sequence:
            raise LostRaceError
        holdings, drafts = self.books.holdings(current), self._drafts(commit)
        try:
            with drafts:
                obsolete, layout = self.prepare(commit, before, holdings, drafts)
            holdings.clear() if isinstance(commit.replaces, Everything) else holdings.remove(obsolete)
            holdings.add(drafts.files)
            deletes = [name for name in obsolete if name not in drafts.files]
            intent = Intent(
                ledger=after.but(layout=layout.but(index=holdings.save()).model_dump(mode="json")),
                tickets=drafts.tickets,
                deletes=(*deletes, *map(sidecar_name, deletes)),
                obsolete_pages=tuple(holdings.obsolete),
            )
            self.run.checkpoint()
        except Exception:
            drafts.withdraw()
            if not self.run.stopped and self.ledger().sequence != before.sequence:
                raise LostRaceError from None  # The winner has taken away what was being read.
            raise
        try:
            self.books.commit(intent)
        except LostRaceError:
            drafts.withdraw()
            raise

    def columns_in(self, file: File | None) -> pa.Schema | None:
        return apart(self.run, partial(columns_in, self.format), file) if file else None

    def _drafts(self, commit: Commit) -> Drafts:
        return (SpreadDrafts if has_executors(self.run) else Drafts)(self.books, self.format, commit, self.run)

    def _catch_up(self) -> Intent:
        intent, done = self.books.latest()
        if not done:
            self.books.carry_out(intent, despite_losses=self.run.request.full_refresh)
        return intent
