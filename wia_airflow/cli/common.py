"""What commands share: choosing pipelines, and printing for people and for scripts."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wia_airflow.errors import UserError, printable, suggest

if TYPE_CHECKING:
    from wia_airflow.spec.config import Config
    from wia_airflow.spec.loader import Entry


class UsageError(UserError):
    """The command line itself is wrong."""


def add_config_argument(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a config")
    parser.add_argument("--pipeline", metavar="ID", help="only this one of a config's `for_each`")


def add_paths_argument(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="configs, or folders that hold them")


def chosen_entries(arguments: Namespace) -> list["Entry"]:
    from wia_airflow.spec.loader import DEFAULTS, find_configs, load_files

    found = (file for path in arguments.paths for file in (find_configs(path) if path.is_dir() else [path]))
    return load_files({file.resolve(): file for file in found if file.name != DEFAULTS}.values())


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def chosen_configs(arguments: Namespace) -> list["Config"]:
    from wia_airflow.spec.loader import load_config

    configs = {config.pipeline.id: config for config in load_config(arguments.file)}
    if arguments.pipeline is None:
        return list(configs.values())
    if arguments.pipeline not in configs:
        raise UsageError(f"{arguments.file} has no `{arguments.pipeline}`\n  {suggest(arguments.pipeline, configs)}")
    return [configs[arguments.pipeline]]


def split_pairs(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Arguments of the form `KEY=VALUE`."""
    if bare := [text for text in texts if "=" not in text]:
        raise UsageError(f"`{bare[0]}` has no value\n  write it as `{bare[0]}=VALUE`")
    return [text.partition("=")[::2] for text in texts]


def say(message: str) -> None:
    print(message, file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: Any) -> Text:
        text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
        return Text(printable(text), justify="right" if type(value) in (int, float) else "left", overflow="fold")

    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in header:
        table.add_column(cell(name), overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
