"""Run a config once, here."""

from argparse import ArgumentParser, Namespace
from datetime import datetime

from wia_airflow.cli.common import UsageError, add_config_argument, add_json_argument, chosen_configs, split_pairs
from wia_airflow.errors import UserError


def configure(parser: ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--start", type=time, metavar="T", help="the window's start, such as 2026-01-31")
    parser.add_argument("--end", type=time, metavar="T", help="the window's end, which is not part of it")
    parser.add_argument("--param", action="append", default=[], metavar="NAME=VALUE", help="one of `pipeline.params`")
    parser.add_argument("--full-refresh", action="store_true", help="replace the destination and its progress")
    parser.add_argument("--dry-run", action="store_true", help="extract, transform and check, but keep nothing")
    add_json_argument(parser)
    parser.set_defaults(handler=run)


def time(text: str) -> datetime:
    return datetime.fromisoformat(text)


def run(arguments: Namespace) -> int:
    configs, params = chosen_configs(arguments), dict(split_pairs(arguments.param))
    from wia_airflow.batch.run import Request, Run
    from wia_airflow.cli.running import run_each, run_here

    def request() -> Request:
        return Request(
            start=arguments.start,
            end=arguments.end,
            full_refresh=arguments.full_refresh,
            dry_run=arguments.dry_run,
            params=params,
        )

    try:
        for config in configs:
            Run(config, request()).sql_values()  # A bad window or parameter is a fault of usage, and nothing runs.
    except UserError as error:
        raise UsageError(str(error)) from None
    return run_each(configs, lambda config: run_here(config, request()), arguments.json)
