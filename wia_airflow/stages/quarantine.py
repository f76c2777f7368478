"""Rejected rows. They are stored before their commit, and count once the destination's ledger names it.

<commit id>/   the rows of one commit
_pending/      a `Held` for each commit that may not have landed
_index/        those that have; their names alone give the order and the total
_since/        the keys that were deleted and the partitions that were replaced while rows were waiting here
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from wia_airflow import storage
from wia_airflow.batch.commit import Commit, Everything, KeyRange, Origins, Partitions
from wia_airflow.batch.dataset import Dataset
from wia_airflow.batch.ledger import Ledger
from wia_airflow.batch.rejects import CHECKS, Rejects
from wia_airflow.batch.run import Run, now
from wia_airflow.batch.stored import Stored
from wia_airflow.destinations import destination_of
from wia_airflow.spec.windows import Window
from wia_airflow.stages.manifest import Manifest
from wia_airflow.stages.reread import partitions_in, without_reread

_LATER = "later.json"
_STAMP = "%Y%m%dT%H%M%S.%f"


class Label(str):
    """The name of a `Held` in the index: `<time>_<rows>_<commit id>_<execution id>`. There may be very many."""

    __slots__ = ()

    @property
    def rows(self) -> int:
        return int(self.split("_", 2)[1])

    @property
    def commit_id(self) -> str:
        return self.split("_", 3)[2]

    @property
    def execution_id(self) -> str:
        return self.split("_", 3)[3]


class Held(Stored):
    """The rows that one commit left out, and what a replay needs to take them up again."""

    commit_id: str
    destination: str
    execution_id: str
    """Of the run that read them, like all that follows. A replay that rejects them again keeps it."""
    rejected_at: datetime
    extracted_at: datetime
    window: Window
    params: dict[str, Any]
    watermark: Any
    keys: tuple[str, ...]
    rejects: tuple[Rejects, ...]
    by_check: dict[str, int] = {}
    """How many rows failed each check."""
    reread: Origins | KeyRange | None = None
    """What the commit read again: earlier rejects from there are obsolete once it lands."""
    partitions: tuple[str, ...] = ()
    """Those that the commit replaces."""

    @property
    def count(self) -> int:
        return sum(each.rows.count for each in self.rejects)

    @property
    def label(self) -> Label:
        return Label(f"{self.rejected_at.astimezone(UTC):{_STAMP}}_{self.count}_{self.commit_id}_{self.execution_id}")


class Later(Stored):
    """What a commit took away, which a replay of older rows must not bring back."""

    extracted_at: datetime
    deleted: Dataset | None = None
    partitions: tuple[str, ...] = ()


class Quarantine:
    def __init__(self, pipeline_id: str) -> None:
        self.folder = storage.home() / "quarantine" / pipeline_id
        self._pending, self._index, self._since = (self.folder / name for name in ("_pending", "_index", "_since"))

    def labels(self) -> list[Label]:
        """All that is in quarantine, newest first."""
        return [Label(name) for name in reversed(_finished(self._index))]

    def held(self, labels: Iterable[Label] | None = None) -> Iterator[Held]:
        for label in self.labels() if labels is None else labels:
            with suppress(FileNotFoundError):  # A run has just taken it over.
                held, folder = Held.parse((self._index / label).read()), self.folder / label.commit_id
                yield held.but(rejects=tuple(each.but(rows=_found_in(folder, each.rows)) for each in held.rejects))

    def held_by(self, commit_id: str) -> list[Held]:
        return list(self.held(self._labels_of((commit_id,))))

    def since(self, moment: datetime) -> Iterator[Later]:
        for name in self._since.children():
            with suppress(FileNotFoundError):
                later = Later.parse((self._since / name / _LATER).read())
                if later.extracted_at >= moment:
                    yield later.but(deleted=later.deleted and _found_in(self._since / name, later.deleted))

    def store(self, run: Run, commit: Commit, manifest: Manifest, ledger: Ledger) -> None:
        """Call this before the commit."""
        deleted, others_wait = manifest.deletes, bool(ledger.rejects and self._index.children())
        if deleted and deleted.count and (manifest.rejects or others_wait):
            # They are facts of the source's log, whether or not this commit lands.
            _copy(deleted, folder := self._since / commit.id)
            (folder / _LATER).write(Later(extracted_at=commit.extracted_at, deleted=deleted).dump())
        scope = manifest.replaces if others_wait and manifest.replaces != Origins() else None
        reread = scope if isinstance(scope, Origins | KeyRange) and commit.replaces != Everything() else None
        (self._pending / commit.id).delete()  # What an earlier attempt stored.
        partitions = set[str]()
        if others_wait and commit.replaces == Partitions() and commit.rows.count:
            partitions = partitions_in(run, commit.rows)
        if not (manifest.rejects or reread or partitions):
            return
        held = Held(
            commit_id=commit.id,
            destination=destination_of(run).name,
            execution_id=run.request.execution_id,
            rejected_at=now(),
            extracted_at=commit.extracted_at,
            window=run.window,
            params=run.params,
            watermark=manifest.watermark,
            keys=manifest.keys,
            rejects=(),
            reread=reread,
            partitions=tuple(partitions),
        )
        for earlier in chain.from_iterable(map(self.held_by, commit.replayed)):
            held = held.but(execution_id=earlier.execution_id, rejected_at=earlier.rejected_at)
        (self.folder / commit.id).delete()
        (self._pending / commit.id).create(self._filled(held, manifest.rejects).dump())

    def settle(self, run: Run, ledger: Ledger) -> None:
        """Follow the ledger: the rejects of its commits count from now on, and those that it superseded go."""
        self.drop(self._labels_of(ledger.superseded))
        abandoned = now() - timedelta(days=1, seconds=run.config.pipeline.timeout_seconds)
        for commit_id in _finished(self._pending):
            with suppress(FileNotFoundError):  # Another run is doing the same.
                place = self._pending / commit_id
                held = Held.parse(place.read())
                if commit_id in ledger.commits and held.reread:
                    self._drop_reread(run, held.reread, commit_id)
                if commit_id in ledger.commits and held.partitions:
                    later = Later(extracted_at=held.extracted_at, partitions=held.partitions)
                    (self._since / commit_id / _LATER).write(later.dump())
                if commit_id in ledger.rejects:
                    place.move_to(self._index / held.label)
                elif commit_id in ledger.commits or (
                    held.rejected_at < abandoned and held.destination == destination_of(run).name
                ):
                    (self.folder / commit_id).delete()
                    place.delete()
        if self._since.children() and not self._pending.children() and not self.labels():
            self._since.delete()

    def drop(self, labels: Iterable[Label]) -> int:
        """Remove rows for good. Returns how many."""
        rows = 0
        for label in labels:
            (self._index / label).delete()
            (self.folder / label.commit_id).delete()
            rows += label.rows
        return rows

    def expire(self, before: datetime) -> int:
        stamp = before.astimezone(UTC).strftime(_STAMP)
        return self.drop(label for label in self.labels() if label < stamp)

    def _labels_of(self, commit_ids: tuple[str, ...]) -> list[Label]:
        wanted = set(commit_ids)
        return [label for label in self.labels() if label.commit_id in wanted] if wanted else []

    def _filled(self, held: Held, rejects: Iterable[Rejects]) -> Held:
        """The `Held` with these rows, now in its folder."""
        import pyarrow.compute as pc

        rejects, by_check = tuple(rejects), Counter[str]()
        for each in rejects:
            _copy(each.rows, self.folder / held.commit_id)
            for batch in each.rows.batches([CHECKS]):
                counts = pc.value_counts(batch[0].flatten()).to_pylist()
                by_check.update({entry["values"]: entry["counts"] for entry in counts})
        return held.but(rejects=rejects, by_check=dict(by_check))

    def _drop_reread(self, run: Run, scope: Origins | KeyRange, by_commit: str) -> None:
        labels = (label for label in self.labels() if label.commit_id != by_commit)
        others = [(label, held) for label in labels for held in self.held([label])]
        outside = iter(without_reread(run, [each.rows for _, held in others for each in held.rejects], scope))
        for label, held in others:
            rest = [each.but(rows=next(outside)) for each in held.rejects]
            if (count := sum(each.rows.count for each in rest)) == 0:
                self.drop([label])
            elif count < label.rows:
                self._replace(label, self._filled(held, (each for each in rest if each.rows.count)))

    def _replace(self, label: Label, held: Held) -> None:
        """In an order that a crash can interrupt anywhere, and the next `settle` complete."""
        (self._index / label).write(held.dump())
        folder = self.folder / held.commit_id
        kept = {file.location.name for each in held.rejects for file in each.rows.files}
        for name in {*folder.children()} - kept:
            (folder / name).delete()
        (self._index / label).move_to(self._index / held.label)


def _finished(folder: storage.Location) -> list[str]:
    return [name for name in folder.children() if not name.startswith("_")]


def _copy(rows: Dataset, folder: storage.Location) -> None:
    for file in rows.files:
        if not (target := folder / file.location.name).stat():
            target.copy_from(file.location)


def _found_in(folder: storage.Location, rows: Dataset) -> Dataset:
    """Files are found by name, so that the home can be moved or mounted elsewhere."""
    places = (folder / file.url.rpartition("/")[2] for file in rows.files)
    return rows.but(files=tuple(place.stat() or storage.File(place.url, 0, "", place.connection) for place in places))
