"""Sandboxed Jinja in paths and request parameters."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from wia_airflow.errors import UserError, suggest
from wia_airflow.spec.model import Text, invalid
from wia_airflow.spec.windows import Window

if TYPE_CHECKING:
    from jinja2 import Environment

START_NAMES = frozenset({"ds", "ds_nodash", "ts", "ts_nodash", "data_interval_start"})
WINDOW_NAMES = START_NAMES | {"data_interval_end"}
NAMES = WINDOW_NAMES | {"params", "watermark", "row"}


def window_values(window: Window, zone: ZoneInfo) -> dict[str, Any]:
    start, end = (moment.astimezone(zone) for moment in window)
    return {
        "ds": f"{start:%Y-%m-%d}",
        "ds_nodash": f"{start:%Y%m%d}",
        "ts": start.isoformat(),
        "ts_nodash": f"{start:%Y%m%dT%H%M%S}",
        "data_interval_start": start,
        "data_interval_end": end,
    }


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


@lru_cache(maxsize=4096)
def names_in(text: str) -> frozenset[str]:
    """The variables that a template reads, with `params.x` for each parameter."""
    if not is_template(text):
        return frozenset()
    from jinja2 import meta, nodes

    tree = _environment().parse(text)
    lookups = (node for node in tree.find_all(nodes.Getattr) if getattr(node.node, "name", "") == "params")
    return frozenset({*meta.find_undeclared_variables(tree), *(f"params.{node.attr}" for node in lookups)})


def render(text: str, values: Mapping[str, Any], spell: Callable[[Any], str] | None = None) -> str:
    """`spell` turns the value of each `{{ … }}` into text, such as to escape it for a URL."""
    if not is_template(text):
        return text
    from jinja2 import TemplateError

    try:
        return _environment(spell).from_string(text).render(values)
    except (TemplateError, TypeError, ValueError) as error:
        raise UserError(f"cannot fill in `{text}`: {error}") from None


@cache
def _environment(spell: Callable[[Any], str] | None = None) -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class KeysFirst(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            """`params.items` is the parameter of that name, and not the method of the dict."""
            return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    return KeysFirst(undefined=StrictUndefined, finalize=spell)


def _checked(text: str) -> str:
    if is_template(text):
        from jinja2 import TemplateSyntaxError

        try:
            names = names_in(text)
        except (TemplateSyntaxError, RecursionError) as error:
            raise invalid(f"this template does not parse: {error}", "write it like `orders_{{ ds }}.csv`") from None
        for name in sorted(names):
            if name.partition(".")[0] not in NAMES:
                raise invalid(f"unknown template variable `{name}`", suggest(name, NAMES))
    return text


Template = Annotated[Text, AfterValidator(_checked)]
