"""The local file system."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from wia_airflow.storage import File, Location, is_hidden

if TYPE_CHECKING:
    import pyarrow as pa


class LocalFile(Location):
    is_local = True

    @classmethod
    def at(cls, path: str, base: Path | None) -> Self:
        expanded = os.path.expanduser(path)  # noqa: PTH111 - Path's raises for `~name` if there is no such user
        return cls(os.path.normpath((base or Path.cwd()) / expanded))

    @property
    def path(self) -> Path:
        return Path(self.url)

    @property
    def uri(self) -> str:
        return f"file://{self.url}"

    def stat(self) -> File | None:
        try:
            found = os.stat(self.url)  # noqa: PTH116 - a Path for each file is three times slower
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        return File(self.url, found.st_size, str(found.st_mtime_ns), touched=found.st_ctime_ns)

    def fingerprint(self, file: File) -> str:
        return sha256_of(self.path.open("rb"))

    def entries(self) -> dict[str, File | None]:
        return {name: (self / name).stat() for name in self.children()}

    def children(self) -> list[str]:
        try:
            return sorted(os.listdir(self.url))  # noqa: PTH208 - a Path for each name is ten times slower
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, hidden: bool = True) -> Iterator[File]:
        for name in self.children():
            if hidden or not is_hidden(name):
                child = self / name
                if file := child.stat():
                    yield file
                else:
                    yield from child.walk(hidden)

    def read(self) -> bytes:
        return self.path.read_bytes()

    def write(self, data: bytes) -> None:
        with self._draft(data) as draft:
            draft.replace(self.url)

    def create(self, data: bytes) -> None:
        with self._draft(data) as draft:
            _sync(draft)
            os.link(draft, self.url)
        _sync(self.path.parent)

    def open_input(self) -> pa.NativeFile:
        import pyarrow as pa

        return pa.OSFile(self.url)

    def open_output(self) -> pa.NativeFile:
        import pyarrow as pa

        return pa.OSFile(str(self._with_folder()), "wb")

    def copy_from(self, other: Location) -> None:
        link_or_copy(other, self._with_folder())
        _sync(self.path)

    def move_to(self, other: Location) -> None:
        _sync(self.path)
        target = LocalFile(other.url)._with_folder()
        self.path.replace(target)
        _sync(target.parent)

    def promise(self, draft: Path) -> str:
        _sync(draft)
        return os.path.relpath(draft, self.path.parent)  # So that the folder can be moved.

    def redeem(self, ticket: str) -> bool:
        with suppress(FileNotFoundError):  # It was redeemed before.
            self._promised(ticket).replace(self._with_folder())
        _sync(self.path.parent)
        return True

    def withdraw(self, ticket: str) -> None:
        self._promised(ticket).unlink(missing_ok=True)

    def tidy(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            if self.path.is_dir():
                shutil.rmtree(self.url)
            else:
                self.path.unlink()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._with_folder().open("ab") as handle:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield

    def _promised(self, ticket: str) -> Path:
        return Path(os.path.normpath(self.path.parent / ticket))

    def _with_folder(self) -> Path:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return self.path

    @contextmanager
    def _draft(self, data: bytes) -> Iterator[Path]:
        draft = self._with_folder().with_name(f"_{os.urandom(8).hex()}.tmp")
        try:
            draft.write_bytes(data)
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def link_or_copy(file: Location, path: Path) -> None:
    try:
        os.link(file.url, path)
    except OSError:  # Another disk or storage.
        with file.open_input() as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, 8 << 20)


def sha256_of(source: Any) -> str:
    """The checksum of an open file, which this closes."""
    with source:
        return hashlib.file_digest(source, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


LOCATION = LocalFile
