"""Show or reset the progress that a pipeline has saved in its destination."""

import json
from argparse import ArgumentParser, Namespace

from wia_airflow.cli.common import UsageError, add_config_argument, add_json_argument, chosen_configs, print_json, say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "reset"], default="show", help="default: show")
    add_config_argument(parser)
    add_json_argument(parser)
    parser.set_defaults(handler=state)


def state(arguments: Namespace) -> None:
    from wia_airflow.stages.state import reset, saved_state

    configs = chosen_configs(arguments)
    if arguments.action == "reset":
        if full := [config.pipeline.id for config in configs if not config.incremental_source]:
            raise UsageError(f"{full[0]} is not incremental, so it has no progress")
        for config in configs:
            reset(config)
            say(f"{config.pipeline.id}: the next run reads everything again, and replaces the destination")
    states = [saved_state(config) for config in configs]
    if arguments.json:
        print_json(states if len(states) > 1 else states[0])
    elif arguments.action == "show":
        for each in states:
            print("\n".join(f"{key}: {json.dumps(value, ensure_ascii=False)[:2000]}" for key, value in each.items()))
