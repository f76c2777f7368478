"""What can be told from SQL's words alone. A real parser would cost more than all the rest of loading a DAG."""

import re
from collections.abc import Callable

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$
    |"(?P<quoted>[^"]*)"|(?<![\w:"'\])]):(?P<parameter>[A-Za-z_]\w*)|(?P<word>\w+)""",
    re.DOTALL | re.VERBOSE,
)
WINDOW_PARAMETERS = frozenset({"window_start", "window_end"})
BUILT_IN_PARAMETERS = WINDOW_PARAMETERS | {"watermark"}


def parameters_in(sql: str) -> set[str]:
    """The names of the `:parameters`."""
    return {token["parameter"] for token in _TOKEN.finditer(sql) if token["parameter"]} if ":" in sql else set()


def compares_with(sql: str, parameter: str) -> bool:
    """Whether a `:parameter` is compared with something and never tested for null, with which no row passes."""
    plain = _TOKEN.sub(lambda token: "\0" if token["parameter"] == parameter else token["word"] or " ", sql)
    value = r"(?:cast\s*\(\s*\0\s+as\s+\w+\s*\)|\0(?:::\w+)?)"
    compared = re.search(rf"(?:[<>=]|\bbetween)\s*{value}|{value}\s*[<>=]", plain, re.IGNORECASE)
    return bool(compared) and not re.search(rf"{value}\s+is\b", plain, re.IGNORECASE)


def words_in(sql: str) -> set[str]:
    """Every word that could name a table or column, in lower case."""
    return {word.lower() for token in _TOKEN.finditer(sql) if (word := token["word"] or token["quoted"])}


def replace_parameters(sql: str, placeholder: Callable[[str], str]) -> str:
    """The SQL with each `:name` spelled as a database wants it. The values are still to be bound."""
    return _TOKEN.sub(lambda token: placeholder(token["parameter"]) if token["parameter"] else token[0], sql)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
