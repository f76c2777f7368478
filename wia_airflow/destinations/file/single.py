"""One file, replaced atomically."""

import pyarrow as pa

from wia_airflow.batch.commit import Commit, Everything
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.run import Run
from wia_airflow.destinations.file.drafts import Drafts
from wia_airflow.destinations.file.holdings import Holding, Holdings
from wia_airflow.destinations.file.intents import Layout
from wia_airflow.destinations.file.plain import PlainFiles
from wia_airflow.destinations.file.plain_tasks import StoredFile, one_file
from wia_airflow.errors import UserError
from wia_airflow.spec.destinations.file import FileDestinationSpec
from wia_airflow.storage import File


class SingleFile(PlainFiles):
    def __init__(self, spec: FileDestinationSpec, run: Run) -> None:
        super().__init__(spec, run)
        if self.location.children():
            raise UserError(f"{self.name} is a folder, but its name makes it one file\n  choose another `path`")

    def ledger(self) -> Ledger:
        intent, done = self.books.latest()
        if done and intent.ledger.sequence and not self.location.stat():  # Whoever deleted it means to start anew.
            return intent.ledger.but(progress={}, columns=None, source_columns={}, starts_anew=True)
        return intent.ledger

    def is_empty(self) -> bool:
        return self._file() is None

    def foreign_columns(self) -> pa.Schema | None:
        return self.columns_in(self._file())

    def prepare(self, commit: Commit, before: Ledger, holdings: Holdings, drafts: Drafts) -> tuple[list[str], Layout]:
        name = self.location.name
        held, stored = holdings.everything().get(name, Holding()), None
        if not isinstance(commit.replaces, Everything) and held.rows != 0 and (file := self._file()):
            stored = StoredFile(name, file, held, list(before.columns or ()))
        if not stored and drafts.can_link and len(commit.rows.files) == 1:
            drafts.link(name, commit.rows.files[0])
        else:
            drafts.each(one_file, lambda _: name, [stored])
        return [name], Layout()

    def _file(self) -> File | None:
        file = self.location.stat()
        return file if file and file.size else None
