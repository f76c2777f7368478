"""A folder of files, in partitions or not."""

from functools import cached_property, partial
from itertools import count

import pyarrow as pa

from wia_airflow.batch.commit import Commit, Everything, KeyRange, Partitions
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.run import Run
from wia_airflow.batch.staging import FILE_BYTES
from wia_airflow.destinations.file.drafts import Drafts
from wia_airflow.destinations.file.holdings import Holding, Holdings
from wia_airflow.destinations.file.intents import Layout, in_threads
from wia_airflow.destinations.file.partitions import Partitioning
from wia_airflow.destinations.file.plain import PlainFiles
from wia_airflow.destinations.file.plain_tasks import StoredFile, new_files, partition_of, rewritten
from wia_airflow.engines import pieces, shares
from wia_airflow.errors import UserError
from wia_airflow.formats import hive
from wia_airflow.spec.destinations.file import FileDestinationSpec
from wia_airflow.storage import File

_NAMES = {"wia-data-004": "{dataset}_{date}_{number:06}", "wia-data-010": "{dataset}_part_{number:06}_{date}"}
_READ_BY_POSITION = ("csv", "tsv")


class Folder(PlainFiles):
    def __init__(self, spec: FileDestinationSpec, run: Run) -> None:
        super().__init__(spec, run)
        if self.location.stat() or (self.location / "_delta_log").children():
            raise UserError(f"{self.name} is a file or a Delta table, not a folder of files\n  set its `format`")

    def is_empty(self) -> bool:
        return next(self.location.walk(hidden=False), None) is None

    def foreign_columns(self) -> pa.Schema | None:
        return self.columns_in(next(self.location.walk(hidden=False), None))

    def prepare(self, commit: Commit, before: Ledger, holdings: Holdings, drafts: Drafts) -> tuple[list[str], Layout]:
        return _Change(self, commit, before, holdings, drafts).make()

    def data_files(self, partition: str = "") -> dict[str, File]:
        files = (self.location / partition.rstrip("/") if partition else self.location).walk(hidden=False)
        return {file.url.removeprefix(f"{self.location}/"): file for file in files}


class _Change:
    """What one commit does to a folder. No file is changed: it is replaced by one with a new name."""

    def __init__(self, folder: Folder, commit: Commit, before: Ledger, holdings: Holdings, drafts: Drafts) -> None:
        self.folder, self.commit, self.before, self.holdings, self.drafts = folder, commit, before, holdings, drafts
        self.spec, self.layout = folder.spec, Layout.model_validate(before.layout)
        self.partitioning = Partitioning(self.spec.partition_by, commit.schema, folder.run)
        own = self.partitioning.own
        self.schema = pa.schema([field for field in commit.schema if field.name not in own], commit.schema.metadata)
        self.everything = isinstance(commit.replaces, Everything)
        self.numbers = count(self.layout.numbered)
        self.taken = set() if before.sequence else set(self.present)

    @cached_property
    def present(self) -> dict[str, File]:
        """Listing a large folder is slow, so a plain append does without."""
        return self.folder.data_files()

    def make(self) -> tuple[list[str], Layout]:
        shape = Layout(format=self.spec.file_format, partitioning=self.spec.partitioning(self.folder.run.zone))
        if not self.everything:
            self.refuse_another_shape(shape)
            self.holdings.add(dict.fromkeys(sorted(self.taken), Holding()))
        written = self.write_rows()
        obsolete = list(self.present) if self.everything else self.replace_stored(written)
        self.holdings.clear() if self.everything else self.holdings.remove(obsolete)
        placeholder = None
        if not (self.holdings or self.drafts.files):
            placeholder = self.new_name("")
            self.drafts.write_one(placeholder, self.commit.schema, (), FILE_BYTES)
        return obsolete, shape.but(numbered=next(self.numbers), placeholder=placeholder)

    def write_rows(self) -> set[str]:
        """Returns the partitions that got some."""
        rows = self.commit.rows
        if self.drafts.can_link and not self.partitioning.names:
            for file in rows.files:
                self.drafts.link(self.new_name(""), file)
            return set()
        task = partial(new_files, self.spec.partition_by, self.schema)
        return set().union(*self.drafts.each(task, self.new_name, pieces(self.folder.run, rows)))

    def replace_stored(self, written: set[str]) -> list[str]:
        """Write again what stays of the files that the commit touches. Returns their names."""
        scope, origins = self.commit.replaces, set(self.commit.replaced_origins)
        touched = self.holdings.of_origins(origins)
        obsolete = {name for name, held in touched.items() if origins.issuperset(held.origins)}
        obsolete.update(filter(None, [self.layout.placeholder]))
        if isinstance(scope, Partitions):
            obsolete.update(name for files in in_threads(self.folder.data_files, written) for name in files)
            obsolete.update(name for name in self.holdings.everything() if partition_of(name) in written)
        reshaped = self.changes_columns()
        if reshaped or isinstance(scope, KeyRange):
            touched = dict.fromkeys(self.present, Holding()) | self.holdings.everything()
        found = {name: (self.folder.location / name).stat() for name in sorted(touched.keys() - obsolete)}
        obsolete.update(name for name, file in found.items() if not file)
        stored = [self.stored(name, file, touched[name]) for name, file in found.items() if file]
        task = partial(rewritten, self.schema, reshaped or not isinstance(scope, KeyRange))
        return sorted(obsolete.union(*self.drafts.each(task, self.new_name, shares(stored, lambda one: one.file.size))))

    def stored(self, name: str, file: File, held: Holding) -> StoredFile:
        values = hive.values_in(name)
        labels = {self.commit.schema.field(column): values.get(column) for column in self.partitioning.own}
        return StoredFile(name, file, held, self.stored_columns, labels)

    @cached_property
    def stored_columns(self) -> list[pa.Field]:
        return [field for field in self.before.columns or () if field.name not in self.partitioning.own]

    def changes_columns(self) -> bool:
        """Whether Spark and Arrow would misread, or refuse, old files next to new ones."""
        old = self.before.columns if self.before.sequence else self.folder.foreign_columns()
        types = {field.name: field.type for field in old or () if field.name not in self.partitioning.own}
        if self.spec.file_format in _READ_BY_POSITION and types and list(types) != self.schema.names:
            return True
        return any(types.get(field.name, field.type) != field.type for field in self.schema)

    def refuse_another_shape(self, shape: Layout) -> None:
        same = (self.layout.format, self.layout.partitioning) == (shape.format, shape.partitioning)
        if not self.before.sequence:
            same = all(list(hive.values_in(name)) == self.partitioning.names for name in self.present)
        if not same and not self.layout.placeholder and not self.folder.is_empty():
            raise UserError(
                f"the files in {self.folder.name} have another `format`, `partition_by` or time zone\n"
                "  change it back, or run a full refresh to write them anew"
            )

    def new_name(self, partition: str) -> str:
        run, pattern = self.folder.run, _NAMES[self.spec.file_names or "wia-data-004"]
        dataset, date = self.folder.location.name.lstrip("_.") or "data", run.window.start.astimezone(run.zone)
        stems = (pattern.format(dataset=dataset, date=f"{date:%Y%m%d}", number=number) for number in self.numbers)
        names = (f"{partition}{stem}{self.folder.format.extension}" for stem in stems)
        return next(name for name in names if name not in self.taken)
