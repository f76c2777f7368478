"""Look at rejected rows, and publish those that pass now."""

from argparse import ArgumentParser, Namespace
from itertools import chain, islice

from wia_airflow.cli.common import add_config_argument, add_json_argument, chosen_configs, print_json, print_table, say


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for handler in (show, replay, drop):
        action = actions.add_parser(handler.__name__, help=handler.__doc__, description=handler.__doc__)
        action.set_defaults(handler=handler)
        add_config_argument(action)
        if handler is show:
            action.add_argument("--check", default="", metavar="ID", help="only the rows that failed this check")
            action.add_argument("--limit", type=int, help="how many rows to show (default: 50; with --json, all)")
        if handler is drop:
            action.add_argument("--yes", action="store_true", help="without it, the rows are only counted")
        else:
            add_json_argument(action)


def show(arguments: Namespace) -> None:
    """The rows in quarantine, newest run first, with their reasons."""
    from wia_airflow.stages.browsing import rows_of
    from wia_airflow.stages.quarantine import Quarantine

    quarantines = [Quarantine(config.pipeline.id) for config in chosen_configs(arguments)]
    limit = max(arguments.limit, 0) if arguments.limit is not None else None if arguments.json else 50
    rows = list(islice(rows_of(chain.from_iterable(each.held() for each in quarantines), arguments.check), limit))
    if arguments.json:
        print_json([row._asdict() for row in rows])
        return
    if rows:
        columns = list(dict.fromkeys(name for row in rows for name in row.values))
        print_table(
            ["where", "reason", *columns],
            ([row.place, row.reason, *(_text(row.values.get(name)) for name in columns)] for row in rows),
        )
    total = sum(label.rows for each in quarantines for label in each.labels())
    say(f"Rows in quarantine: {total:,}" + (f"; {len(rows):,} are shown" if len(rows) < total else ""))


def replay(arguments: Namespace) -> int:
    """Check the rows again under today's config, and publish those that pass."""
    from wia_airflow.batch.run import Request
    from wia_airflow.cli.running import run_each, run_here
    from wia_airflow.stages.replay import Replay

    return run_each(
        chosen_configs(arguments),
        lambda config: run_here(config, Request(replay=True), Replay(config.pipeline.id)),
        arguments.json,
    )


def drop(arguments: Namespace) -> None:
    """Remove the rows for good, without publishing them."""
    from wia_airflow.stages.quarantine import Quarantine

    for config in chosen_configs(arguments):
        labels = (quarantine := Quarantine(config.pipeline.id)).labels()
        if arguments.yes:
            say(f"{config.pipeline.id}: dropped {quarantine.drop(labels):,} rows")
        else:
            say(f"{config.pipeline.id}: `--yes` would drop {sum(label.rows for label in labels):,} rows")


def _text(value: object) -> str | None:
    return None if value is None else str(value)
