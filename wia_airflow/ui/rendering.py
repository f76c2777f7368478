"""Jinja, with all text escaped."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from wia_airflow.errors import printable

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def span(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def moment(value: datetime | str) -> str:
    return f"{(datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def ago(value: datetime) -> str:
    seconds = (datetime.now(UTC) - value).total_seconds()
    return "just now" if seconds < 60 else f"{span(seconds)} ago"


def short_name(dataset_id: str) -> str:
    return dataset_id.rstrip("/").rpartition("/")[2]


def cell(value: object, limit: int = 300) -> str:
    text = str(value)
    return printable(text[:limit]) + ("…" if len(text) > limit else "")


def query(values: dict[str, Any]) -> str:
    return "?" + urlencode({name: value for name, value in values.items() if value})


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {each.__name__: each for each in (span, moment, ago, short_name, cell, query)}
_templates.filters["number"] = "{:,}".format


def render(template: str, values: dict[str, Any]) -> str:
    return _templates.get_template(template).render(values)
