"""Whether one JSON Schema allows all that another does. What cannot be proved counts as a break.

A writer is taken to write only the properties that it names, unless it has a schema for others. Otherwise no optional
property could ever be added: someone might have written it with another type.
"""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from wia_airflow.errors import UserError
from wia_airflow.formats.compatibility import Finding, malformed, text_of

_TYPES = {"null", "boolean", "integer", "number", "string", "array", "object"}
_LIMITS = {"string": ("Length",), "array": ("Items",), "object": ("Properties",)}
_INTO_THE_BODY = re.compile(r"'#(?!/\$?def)")
_INTO_ANOTHER_FILE = re.compile(r"'\$ref': '(?!#)")
_MUST_STAY = {
    "string": ("pattern", "format"),
    "array": ("uniqueItems", "prefixItems", "additionalItems", "contains", "minContains", "maxContains"),
    "object": ("patternProperties", "propertyNames", "dependencies", "dependentRequired", "dependentSchemas"),
    "any": ("not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
}


def parse(schema: str | Path) -> Any:
    try:
        root = json.loads(text_of(schema), parse_float=Decimal)
        jsonschema_rs.meta.validate(root)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise malformed(schema, "JSON Schema", str(error).splitlines()[0]) from None
    return root


def unreadable(writer: Any, reader: Any) -> list[Finding]:
    return _Comparison(writer, reader).of(writer, reader, "$")


class _Comparison:
    def __init__(self, writer: Any, reader: Any) -> None:
        self._writer, self._reader = writer, reader
        same_definitions = _definitions(writer) == _definitions(reader) and not _INTO_THE_BODY.search(repr(reader))
        self._same_targets = (writer == reader or same_definitions) and not _INTO_ANOTHER_FILE.search(repr(reader))
        self._done: dict[str, list[Finding]] = {}

    def of(self, written: Any, read: Any, path: str) -> list[Finding]:
        if not any(isinstance(node, dict) and "$ref" in node for node in (written, read)):
            return list(self._any(written, read, path))
        if (pair := repr((written, read))) not in self._done:
            self._done[pair] = []  # A schema that holds itself is fine there if it is fine here.
            self._done[pair] = list(dict.fromkeys(self._any(written, read, path)))
        return self._done[pair]

    def _any(self, written: Any, read: Any, path: str) -> Iterator[Finding]:
        unchanged = written == read and (self._same_targets or "$ref" not in repr(read))
        if unchanged or written is False or read is True:
            return
        if read is False:
            yield path, "the reader allows no value here"
            return
        written = _flattened(written, self._writer)
        if key := next((key for key in ("anyOf", "oneOf") if key in written), None):
            for branch in written[key]:
                yield from self.of({"allOf": [_without(written, key), branch]}, read, path)
            return
        kinds = _types(written)
        for kind in sorted(kinds - {"integer"} if "number" in kinds else kinds):
            yield from self._one_type(written | {"type": kind}, kind, read, path)

    def _one_type(self, written: Any, kind: str, read: Any, path: str) -> Iterator[Finding]:
        for part in [*read.get("allOf", ()), *([_target(read["$ref"], self._reader)] if "$ref" in read else [])]:
            yield from self.of(written, part, path)
        for key in {"anyOf", "oneOf"} & read.keys():
            if all(outcomes := [self.of(written, branch, path) for branch in read[key]]):
                yield from min(outcomes, key=lambda found: (found[0][1].startswith(f"{kind} cannot"), len(found)))
            elif key == "oneOf" and sum(not self._apart(written, branch) for branch in read[key]) > 1:
                yield path, "more than one branch of the reader's `oneOf` may allow the value"
        if kind not in _types(_without(_without(read, "enum"), "const")):
            yield path, f"{kind} cannot be read as {' or '.join(_as_list(read['type']))}"
            return
        if (values := _values(written, kind)) is not None and kind not in ("array", "object"):
            own = {
                key: value for key, value in read.items() if key not in ("$ref", "$schema", "allOf", "anyOf", "oneOf")
            }
            allows = validator_of(own | _definitions(self._reader)).is_valid
            if lacking := [value for value in values if not allows(value)]:
                yield path, f"the reader does not allow {json.dumps(lacking[:5], default=float)[1:-1]}"
            return
        if (allowed := _values(read, kind)) is not None and (values is None or any(v not in allowed for v in values)):
            yield path, "the reader allows only some listed values"
        for key in (*_MUST_STAY.get(kind, ()), *_MUST_STAY["any"]):
            if read.get(key, written.get(key)) != written.get(key) and (key, read[key]) != ("uniqueItems", False):
                yield path, f"the reader's `{key}` is new or different"
        yield from ((path, f"the reader's `{key}` is stricter") for key in _stricter(written, read, kind))
        if kind == "object":
            yield from self._object(written, read, path)
        elif kind == "array":
            items = written.get("items", True), read.get("items", True)
            if not any(isinstance(each, list) for each in items):
                yield from self.of(*items, f"{path}[]")
            elif items[1] not in (True, items[0]):
                yield path, "the reader's `items` are different"

    def _apart(self, written: Any, read: Any) -> bool:
        """Whether they plainly share no value: by their types, their listed values, or those of a required key."""
        one, other = _flattened(written, self._writer), _flattened(read, self._reader)
        for kind in _types(one) & _types(other):
            ours, theirs = _values(one, kind), _values(other, kind)
            if ours is not None and theirs is not None and not any(value in theirs for value in ours):
                continue
            given, known = one.get("properties", {}), other.get("properties", {})
            keys = given.keys() & known.keys() & {*one.get("required", ()), *other.get("required", ())}
            if kind != "object" or not any(self._apart(given[key], known[key]) for key in keys):
                return False
        return True

    def _object(self, written: Any, read: Any, path: str) -> Iterator[Finding]:
        given, known = written.get("properties", {}), read.get("properties", {})
        extra, others = written.get("additionalProperties"), read.get("additionalProperties", True)
        for name in read.get("required", ()):
            if name not in written.get("required", ()):
                yield f"{path}.{name}", "the reader requires it, but the writer may leave it out"
        for name, schema in given.items():
            yield from self.of(schema, known.get(name, others), f"{path}.{name}")
        if isinstance(extra, dict) and extra:
            for name, schema in ({key: known[key] for key in known if key not in given} | {"*": others}).items():
                yield from self.of(extra, schema, f"{path}.{name}")
        elif extra is not False and others not in (True, {}):
            yield path, "the writer allows other properties, and the reader restricts them"


def validator_of(schema: Any, **options: Any) -> Any:
    """One that checks formats, and fetches nothing that `options` do not provide."""

    def refuse(uri: str) -> Any:
        raise ValueError("only files beside the schema can be referred to")

    return jsonschema_rs.validator_for(schema, **{"retriever": refuse, "validate_formats": True, **options})


def _stricter(written: Any, read: Any, kind: str) -> Iterator[str]:
    for name in _LIMITS.get(kind, ()):
        if read.get(f"min{name}", 0) > written.get(f"min{name}", 0):
            yield f"min{name}"
        if read.get(f"max{name}", float("inf")) < written.get(f"max{name}", float("inf")):
            yield f"max{name}"
    if kind in ("integer", "number"):
        for key, sign in (("minimum", 1), ("maximum", -1)):
            if _bound(read, key, sign) > _bound(written, key, sign):
                yield key
        step = written.get("multipleOf", 1 if kind == "integer" else None)
        if "multipleOf" in read and (step is None or step % read["multipleOf"]):
            yield "multipleOf"


def _bound(schema: Any, key: str, sign: int) -> tuple[Any, bool]:
    """The stricter, the greater."""
    named = ((key, False), (f"exclusive{key.title()}", True))
    bounds = [(sign * schema[name], exclusive) for name, exclusive in named if name in schema]
    return max(bounds, default=(float("-inf"), False))


def _flattened(schema: Any, root: Any) -> dict[str, Any]:
    """A schema without `$ref` or `allOf` at its top that allows at least as much."""
    if isinstance(schema, bool):
        return {} if schema else {"type": []}
    flat = _without(_without(schema, "allOf"), "$ref")
    for part in [*schema.get("allOf", ()), *([_target(schema["$ref"], root)] if "$ref" in schema else [])]:
        more = _flattened(part, root)
        joined: dict[str, Any] = {"required": [*flat.get("required", ()), *more.get("required", ())]}
        first, second = flat.get("properties", {}), more.get("properties", {})
        both = {name: {"allOf": [first[name], second[name]]} for name in first.keys() & second.keys()}
        joined |= {"properties": first | second | both, "type": sorted(_types(flat) & _types(more))}
        flat = more | flat | joined
    return flat


def _target(reference: str, root: Any) -> Any:
    try:
        if reference != "#" and not reference.startswith("#/"):
            raise KeyError
        for step in unquote(reference).split("/")[1:]:
            root = root[int(step) if isinstance(root, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError, TypeError):
        raise UserError(f"cannot follow `$ref: {reference}`\n  bundle the schema, and refer by `#/…`") from None
    return root


def _types(schema: Any) -> set[str]:
    kinds = set(_as_list(schema.get("type", list(_TYPES))))
    kinds |= {"integer"} if "number" in kinds else set()
    return {kind for kind in kinds if _values(schema, kind) != []}


def _values(schema: Any, kind: str) -> list[Any] | None:
    """The values of this type that it allows, if it lists them."""
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return None if listed is None else list(filter(validator_of({"type": kind}).is_valid, listed))


def _definitions(root: Any) -> dict[str, Any]:
    return {key: root[key] for key in ("$schema", "$defs", "definitions") if key in root}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _without(schema: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in schema.items() if name != key}
