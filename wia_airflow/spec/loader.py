"""Finds config files and loads the pipelines in them. A fault in one never reaches another."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wia_airflow.errors import ConfigError, Fault
from wia_airflow.spec import document
from wia_airflow.spec.config import Config
from wia_airflow.spec.document import Map, Place, place_of
from wia_airflow.spec.expansion import substitute, with_defaults
from wia_airflow.spec.model import as_written
from wia_airflow.spec.pipeline import ID_PATTERN
from wia_airflow.spec.validation import validate

DEFAULTS = "_defaults.yaml"
SUFFIXES = (".yaml", ".yml", ".json")
MAX_FOR_EACH = 5000

_KEY = r"""["']?(?:pipeline|sources?|destination)["']?[ \t]*:"""
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"\s*:?|[\[\]{}]')


@dataclass(frozen=True)
class Entry:
    """One pipeline of a file: its config, or its faults and what could be read in spite of them."""

    id: str
    path: Path
    text: str
    """As written: variables are not expanded, since they may be secret."""
    place: Place
    config: Config | None = None
    faults: tuple[Fault, ...] = ()
    pipeline: dict[str, Any] = field(default_factory=dict)
    """The `pipeline` section, not validated."""
    values: Map | None = None
    """All sections, with their places."""


def load_config(path: Path) -> list[Config]:
    """The pipelines of one file, or a `ConfigError`."""
    entries = load_files([path])
    if faults := dict.fromkeys(fault for entry in entries for fault in entry.faults):
        raise ConfigError(*faults)
    return [entry.config for entry in entries if entry.config]


def find_configs(folder: Path, mentioning: str | None = None) -> Iterator[Path]:
    """Our configs in and below a folder; with `mentioning`, only those that could define that pipeline id."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and name != DEFAULTS and not name.startswith("."):
                path = Path(parent, name)
                text = _peek(path)
                wanted = mentioning is None or "${" in text or mentioning in text or mentioning == _id_from_name(path)
                if wanted and _is_ours(text):
                    yield path


def load_files(paths: Iterable[Path]) -> list[Entry]:
    """Every pipeline in the files. Those that share an id are all at fault."""
    defaults = _Defaults()
    by_id: dict[str, list[Entry]] = defaultdict(list)
    for path in paths:
        for entry in _entries(path, defaults):
            by_id[entry.id].append(entry)
    return [entries[0] if len(entries) == 1 else _clash(entries) for entries in by_id.values()]


def _peek(path: Path) -> str:
    try:
        with path.open("rb") as file:  # Without NULs, the keys of a UTF-16 file show too, so that it is reported.
            return file.read(document.MAX_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return "pipeline:"  # It might be ours, and loading it will say what is wrong.


def _is_ours(text: str) -> bool:
    """Whether it has one of our top-level keys. Judged on the text, so that a broken config is still reported."""
    first = re.search(r"^([ \t]*)(?!---)([^\s#%])", text, re.MULTILINE)
    if first is None or first[2] == "[":
        return False
    if first[2] != "{":
        return re.search(f"^(?:{first[1]})?{_KEY}", text, re.MULTILINE) is not None
    depth = 0
    for token in _JSON_TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if depth == 1 and re.match(_KEY, token):
            return True
    return re.match(r"\{\s*" + _KEY, text[first.start(2) :]) is not None


def _read(path: Path) -> str:
    start = Place(str(path), 1, 1)
    try:
        with path.open("rb") as file:
            data = file.read(document.MAX_BYTES + 1)
        if len(data) > document.MAX_BYTES:
            raise ConfigError(start.fault(f"the config is over {document.MAX_BYTES >> 20} MB", "split it"))
        return data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(Fault(str(path), 0, 0, f"cannot read it: {error.strerror}", "check the path")) from None
    except UnicodeDecodeError as error:
        place = start._replace(line=error.object.count(b"\n", 0, error.start) + 1)
        raise ConfigError(place.fault("this is not UTF-8 text", "save the file as UTF-8")) from None


def _parse(text: str, path: Path) -> Map:
    values = document.parse(text, str(path))
    if values is None:
        values = document.parse("{}", str(path))
    if not isinstance(values, Map):
        raise ConfigError(Fault(str(path), 1, 1, "a config must be a map of keys", "start it with `pipeline:`"))
    return values


class _Defaults:
    """The `_defaults.yaml` files that apply to each folder, nearest first, each read once."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, list[Map]] = {}

    def of(self, folder: Path) -> list[Map]:
        if folder not in self._by_folder:
            file = folder / DEFAULTS
            own = [_parse(_read(file), file)] if os.access(file, os.F_OK) else []
            self._by_folder[folder] = own + (self.of(folder.parent) if folder.parent != folder else [])
        return self._by_folder[folder]

    def pipeline_of(self, folder: Path) -> dict[str, Any]:
        """What they say of `pipeline`, so that a config which does not parse keeps its schedule and alerts."""
        section: dict[str, Any] = {}
        with suppress(ConfigError):  # The fault is in one of them.
            for layer in reversed(self.of(folder)):
                if isinstance(layer.get("pipeline"), Map):
                    section |= substitute(layer["pipeline"], {}, layer.places["pipeline"], [])
        return section


def _entries(path: Path, defaults: _Defaults) -> list[Entry]:
    start, text = Place(str(path), 1, 1), ""
    folder = Path(os.path.normpath(path.absolute().parent))
    try:
        text = _read(path)
        values = _parse(text, path)
        for layer in defaults.of(folder):
            values = with_defaults(values, layer)
        expand = "${" in text or bool(defaults.of(folder))
        return [_entry(path, folder, text, values, variables if expand else None) for variables in _for_each(values)]
    except ConfigError as error:
        section = defaults.pipeline_of(folder) | _guess_pipeline(text)
        return [Entry(_id(section, path), path, text, start, faults=error.faults, pipeline=section)]


def _for_each(values: Map) -> list[dict[str, Any]]:
    if "for_each" not in values:
        return [{}]
    place = values.places["for_each"]
    faults: list[Fault] = []
    entries = substitute(values.pop("for_each"), {}, place, faults)
    del values.places["for_each"]
    if not isinstance(entries, list) or not 0 < len(entries) <= MAX_FOR_EACH or {type(e) for e in entries} != {Map}:
        faults.append(place.fault(f"`for_each` must list 1 to {MAX_FOR_EACH} maps", "write it like `- {table: a}`"))
    if faults:
        raise ConfigError(*faults)
    return list(entries)


def _entry(path: Path, folder: Path, text: str, values: Map, variables: dict[str, Any] | None) -> Entry:
    start = Place(str(path), 1, 1)
    faults: list[Fault] = []
    if variables is not None:
        values = substitute(values, variables, start, faults)
    section = values["pipeline"] if isinstance(values.get("pipeline"), dict) else _guess_pipeline(text)
    config = None
    try:
        config = validate(values, folder, start)
    except ConfigError as error:
        unset = {(fault.file, fault.line, fault.column) for fault in faults}
        faults += [fault for fault in error.faults if (fault.file, fault.line, fault.column) not in unset]
    except Exception as error:  # A plug-in, or a value that no rule foresaw, must not take the other configs along.
        faults.append(start.fault(f"this config cannot be loaded: {type(error).__name__}: {error}"))
    place = place_of(values, ("pipeline", "id"), start)
    return Entry(_id(section, path), path, text, place, None if faults else config, tuple(faults), section, values)


def _guess_pipeline(text: str) -> dict[str, Any]:
    """The keys that a stand-in DAG needs, picked from text that does not parse."""
    section = {}
    for key in ("id", "schedule", "timezone", "enabled", "owner"):
        pattern = rf"""(?:^|[{{,])[ \t]*["']?{key}["']?[ \t]*:[ \t]*(?:["']([^"'\n]*)["']|([^\n#,}}]+))"""
        if found := re.search(pattern, text, re.MULTILINE):
            section[key] = found[1] or document.resolve((found[2] or "").strip())
    return section


def _id(section: dict[str, Any], path: Path) -> str:
    given = as_written(section.get("id"))
    usable = isinstance(given, str) and re.fullmatch(ID_PATTERN, given) and ".." not in given
    return given if usable else _id_from_name(path)


def _id_from_name(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", path.stem)[:200]


def _clash(entries: list[Entry]) -> Entry:
    files = list(dict.fromkeys(str(entry.path) for entry in entries))
    cause = f"the pipeline id `{entries[0].id}` is used {len(entries)} times, in {' and '.join(files)}"
    fix = "give each its own `pipeline.id`" if len(files) > 1 else "put a `${variable}` of `for_each` into the id"
    faults = dict.fromkeys(fault for entry in entries for fault in (entry.place.fault(cause, fix), *entry.faults))
    return replace(entries[0], config=None, faults=tuple(faults))
