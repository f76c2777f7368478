"""Decides the name and type of each column that is being read."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, Self

import pyarrow as pa

from wia_airflow.batch.types import canonical, common_type, needs_fitting, type_name
from wia_airflow.engines import casts
from wia_airflow.errors import DataError, suggest
from wia_airflow.formats import Part, Spelling
from wia_airflow.formats.names import published_names, snake_case
from wia_airflow.formats.spellings import Convention, Evidence, hint_sql, option_for, proof_sql
from wia_airflow.spec.sql import identifier

SAMPLE_VALUES = 20_000

Query = Callable[[Part, Callable[[str], str], int | None], list[tuple[Any, ...]]]
"""Runs the SQL that a function makes for a part's relation; with a number, on no more than so many rows."""
Sightings = dict[str, list[casts.Sighting]]


class Judge(Protocol):
    """A JSON Schema, as readers of JSON see it."""

    applied: bool
    """Whether a reader has judged the records. If none has, the typed rows are judged."""

    def faults(self, records: Sequence[Any]) -> dict[int, str]:
        """Why each record that does not conform does not, by its index."""


@dataclass(frozen=True)
class Reading:
    """How rows are to be read."""

    declared: Mapping[str, pa.DataType] = field(default_factory=dict)
    """Types that the user asked for, by the column's name before or after it is made snake case."""
    known: Mapping[str, pa.DataType] = field(default_factory=dict)
    """Types that earlier batches got. Text takes them again where it fits."""
    wanted: Mapping[str, pa.DataType] = field(default_factory=dict)
    """Like `declared`, which goes first, for columns that need not be there."""
    keep_names: bool = False
    quarantine: bool = False
    """Whether a bad row is set aside rather than an error."""
    final: bool = False
    """See `Stager`."""
    judge: Judge | None = None
    """What JSON records must conform to."""

    def name_of(self, column: str) -> str:
        return column if self.keep_names else snake_case(column)

    def declared_for(self, column: str) -> pa.DataType | None:
        """By the name that the column has in its file."""
        name = self.name_of(column)
        given = [kind for each, kind in self.declared.items() if each == column or self.name_of(each) == name]
        return given[-1] if given else self.wanted.get(name)

    def expecting(self, described: Mapping[str, pa.DataType]) -> Self:
        """With the columns of a schema file, which are null where the rows lack them."""
        named = {self.name_of(column): kind for column, kind in described.items()}
        return replace(self, declared={**named, **self.declared}, known={**named, **self.known})


class Typing:
    """The types of the columns of some parts. For untyped text they are a guess until `settle` has seen every value."""

    def __init__(self, parts: Sequence[Part], reading: Reading) -> None:
        self._reading = reading
        self.types: dict[str, pa.DataType] = {}
        self.guessed: set[str] = set()
        self.settled = False
        self.remarks: dict[str, tuple[str, str]] = {}
        """For a column that stays text against the odds: a value that is to blame, and what to do."""
        for part in parts:
            for column, name in zip(canonical(part.columns), self.names(part), strict=True):
                guided = name in reading.known and not pa.types.is_nested(column.type)
                if column.name in part.untyped and (column.type == pa.string() or guided):
                    self.guessed.add(name)
                self.types.setdefault(name, pa.null())
        self.declared = self._declared(bool(self.types))
        self.types |= self.declared
        self.guessed -= self.declared.keys()
        self._unify(parts)
        spellings = {part.spelling for part in parts if part.spelling}
        self.evidence: dict[Spelling | None, Evidence] = {each: Evidence(each, self.declared) for each in spellings}

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.types)

    def names(self, part: Part) -> list[str]:
        return published_names(part.columns.names, self._reading.keep_names, part.origins[0])

    @property
    def doubtful(self) -> set[str]:
        """The columns whose numbers or dates could be read in two ways."""
        return {name for evidence in self.evidence.values() for name in evidence.doubtful}

    def convention(self, part: Part, name: str) -> Convention | None:
        """How a column's text is spelled, unless that is as casts expect."""
        kind, evidence = self.types[name], self.evidence.get(part.spelling)
        if not evidence or kind == pa.string():
            return None
        return evidence.convention(name, pa.types.is_floating(kind) or pa.types.is_decimal(kind))

    def guess(self, parts: Sequence[Part], query: Query) -> None:
        """Take the types of earlier batches, and for new columns those of the first rows."""
        known = {
            name: kind
            for name, kind in self._reading.known.items()
            if name in self.guessed and (casts.can_infer(kind) or kind == pa.string())
        }
        self.types |= known
        names = self.guessed - known.keys()
        # Where `1.234` may be a whole number, no misfit would show that it was misread.
        if any(each and (each.decimal or each.delimiter != ",") for each in self.evidence):
            names |= self._open()
        limit = max(100, SAMPLE_VALUES // max(len(names), 1))
        self._profile(parts[:3], query, names, limit)
        if doubtful := self.doubtful:
            self._seek_proof(parts, query, doubtful)
            self._profile(parts[:3], query, names, limit)
        doubtful = self.doubtful
        self.types |= {name: kind for name, kind in known.items() if name not in doubtful}

    def settle(self, parts: Sequence[Part], query: Query) -> None:
        """Look at every value of the columns whose guess is wrong, or rests on a spelling."""
        names = self.doubtful
        for part in parts:
            evidence, columns = self.evidence.get(part.spelling), self._texts(part, self._open() - names)
            tests = [self._has_misfit(text, part, name) for name, text in columns.items()]
            answers = query(part, partial(_select, tests), None)[0] if tests else ()
            for name, misfit in zip(columns, answers, strict=True):
                if misfit or (evidence and "dots" in evidence.hints[name]):
                    names.add(name)
        guesses = {name: self.types[name] for name in names}
        self._profile(parts, query, names, None)
        self.types |= {name: kind for name, kind in guesses.items() if self.types[name] == pa.null()}
        self.settled = True

    def _open(self) -> set[str]:
        """The columns whose type or spelling depends on their values."""
        spelled = self.declared.items() if self.evidence else ()
        declared = {
            name for name, kind in spelled if kind not in (pa.string(), pa.binary()) and not needs_fitting(kind)
        }
        return declared | {name for name in self.guessed if self.types[name] != pa.string()}

    def _has_misfit(self, text: str, part: Part, name: str) -> str:
        if convention := self.convention(part, name):
            text = convention.sql(text)
        typed = (casts.inferred if name in self.guessed else casts.declared)(text, self.types[name])
        return f"count({text}) > count({typed})"

    def _texts(self, part: Part, names: set[str]) -> dict[str, str]:
        """SQL for those of the named columns that the part has."""
        pairs = zip(self.names(part), part.columns.names, strict=True)
        return {name: f"{identifier(raw)}::VARCHAR" for name, raw in pairs if name in names}

    def _seek_proof(self, parts: Sequence[Part], query: Query, doubtful: set[str]) -> None:
        for part in parts:
            if evidence := self.evidence.get(part.spelling):
                dates = {name for name in doubtful if "either" in evidence.hints[name]}
                # Any column of numbers may prove the decimal mark.
                columns = self._texts(part, doubtful | self._open() if doubtful - dates else dates)
                proofs = [proof_sql(text, name in dates) for name, text in columns.items()]
                found = query(part, partial(_select, proofs), None)[0] if proofs else ()
                for name, hints in zip(columns, found, strict=True):
                    evidence.hints[name].update(hints or ())

    def _profile(self, parts: Sequence[Part], query: Query, names: set[str], limit: int | None) -> None:
        seen = self._sightings(parts, query, names, limit, respelled=False)
        for evidence in self.evidence.values():
            evidence.weigh()
        names, doubtful = names & self.guessed, self.doubtful
        local = {name for name in names if any(each.convention(name) for each in self.evidence.values())}
        # A column of blanks alone has no sighting once it is respelled, and so stays text.
        seen |= self._sightings(parts, query, local, limit, respelled=True)
        for name in names:
            self.types[name] = pa.string() if name in doubtful else casts.type_for(seen.get(name, []))
            self._remark(name, seen.get(name, []), name in doubtful)

    def _sightings(
        self, parts: Sequence[Part], query: Query, names: set[str], limit: int | None, respelled: bool
    ) -> Sightings:
        found: Sightings = defaultdict(list)
        for part in parts if names else ():
            evidence, columns = self.evidence.get(part.spelling), self._texts(part, names)
            if not columns:
                continue
            present, hint = list(columns), hint_sql("v", "kind") if evidence and not respelled else "''"
            for name in present:
                if respelled and evidence and (convention := evidence.convention(name)):
                    columns[name] = convention.sql(columns[name])
                elif evidence:
                    evidence.hints[name].add("")
            for position, *seen in query(part, partial(casts.profile, list(columns.values()), hint), limit):
                found[name := present[position - 1]].append(sighting := casts.Sighting(*seen))
                if evidence:
                    evidence.hints[name].add(sighting.hint)
        return dict(found)

    def _remark(self, name: str, seen: list[casts.Sighting], doubtful: bool) -> None:
        self.remarks.pop(name, None)
        words = [each for each in seen if each.hint in ("word", "blank")]
        if doubtful and (odd := [each for each in seen if each.hint not in ("", "fraction", "iso")]):
            self.remarks[name] = odd[0].example, option_for([each.hint for each in odd])
        elif words and sum(each.count for each in seen if each.kind != "string") > 2 * sum(w.count for w in words):
            fix = "if that means a missing value, list it in `options.null_values`; or declare the type in `columns`"
            self.remarks[name] = words[0].example, fix

    def _declared(self, strict: bool) -> dict[str, pa.DataType]:
        declared = {name: kind for name, kind in self._reading.wanted.items() if name in self.types}
        for given, kind in self._reading.declared.items():
            name = given if given in self.types else self._reading.name_of(given)
            if strict and name not in self.types and name not in self._reading.known:
                raise DataError(f"`columns` names `{given}`, which the source lacks\n  {suggest(name, self.types)}")
            declared[name] = kind
        return declared

    def _unify(self, parts: Sequence[Part]) -> None:
        for part in parts:
            for column, name in zip(canonical(part.columns), self.names(part), strict=True):
                if name not in self.declared and name not in self.guessed:
                    both = common_type(self.types[name], column.type)
                    if both is None:
                        raise DataError(
                            f"{part.origins[0]}: column `{name}` is {type_name(column.type)}, but "
                            f"{type_name(self.types[name])} in earlier files\n  declare its type in `columns`"
                        )
                    earlier = self._reading.known.get(name) if column.name in part.untyped else None
                    wider = None if earlier is None else common_type(earlier, both)
                    self.types[name] = both if wider is None else wider


def _select(aggregates: list[str], relation: str) -> str:
    return f"SELECT {', '.join(aggregates)} FROM {relation}"
