"""The `wia` command. It imports only what the chosen command needs, and never Airflow unless a secret is wanted."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from wia_airflow import __version__
from wia_airflow.cli import commands
from wia_airflow.cli.common import UsageError
from wia_airflow.errors import ConfigError, WiaError


def build_parser(argv: Sequence[str] = ()) -> argparse.ArgumentParser:
    """With only the command that `argv` names, if it names one."""
    parser = argparse.ArgumentParser("wia", description="Run and inspect pipelines that are written as configs.")
    parser.add_argument("--version", action="version", version=f"wia-airflow {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    names = [module.name for module in iter_modules(commands.__path__)]
    for name in [name for name in names if name in argv[:1]] or names:
        command = import_module(f"{commands.__name__}.{name}")
        command.configure(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 the run failed, 2 bad config or usage."""
    argv = sys.argv[1:] if argv is None else argv
    arguments = build_parser(argv).parse_args(argv)
    try:
        return int(arguments.handler(arguments) or 0)
    except (BrokenPipeError, KeyboardInterrupt):  # Cut short, so it cannot tell that all is well.
        return 1
    except (WiaError, OSError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, ConfigError | UsageError) else 1


def script() -> None:
    # Arrow and DuckDB import numpy if it is there, and its BLAS would start threads that spin for nothing.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them reads every installed package.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")  # Huge pages cost Arrow more to clear than they save.
    gc.set_threshold(200_000)  # Importing makes many objects and no garbage.
    status = main()
    gc.freeze()  # Spares the interpreter a last search for garbage.
    sys.exit(status)
