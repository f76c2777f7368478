"""Validate, parse and build dataset signatures."""

from argparse import ArgumentParser, Namespace
from typing import Any

from wia_airflow.cli.common import add_json_argument, print_json, print_table, say, split_pairs


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for handler, word in ((validate, "SIGNATURE"), (parse, "SIGNATURE"), (build, "TOKEN=VALUE")):
        action = actions.add_parser(handler.__name__, help=handler.__doc__, description=handler.__doc__)
        action.add_argument("words", nargs="+", metavar=word)
        action.add_argument("--schema", metavar="FILE", help="a dataset schema of your own")
        action.add_argument("--universes", metavar="FILE", help="universes of your own")
        add_json_argument(action)
        action.set_defaults(handler=handler)


def validate(arguments: Namespace) -> int:
    """say what is wrong with each signature; exit status 1 if one is invalid"""
    verdicts = _verdicts(arguments)
    say(f"{sum(verdict['valid'] for verdict in verdicts)} of {len(verdicts)} signatures are valid")
    return _status(verdicts)


def parse(arguments: Namespace) -> int:
    """print each signature's tokens"""
    verdicts = _verdicts(arguments)
    for verdict in verdicts:
        if verdict["valid"] and not arguments.json:
            optional = [(name, verdict[name]) for name in ("snapshot", "extension") if verdict[name]]
            print_table(["token", "value"], [*verdict["tokens"].items(), *optional])
    return _status(verdicts)


def build(arguments: Namespace) -> None:
    """print the signature that has these tokens"""
    from wia_airflow.spec import signatures

    tokens = dict(split_pairs(arguments.words))
    catalog = signatures.Catalog.load(arguments.schema, arguments.universes)
    signature = str(signatures.build(tokens, catalog))
    (print_json if arguments.json else print)(signature)


def _verdicts(arguments: Namespace) -> list[dict[str, Any]]:
    from wia_airflow.spec import signatures

    catalog = signatures.Catalog.load(arguments.schema, arguments.universes)
    verdicts: list[dict[str, Any]] = []
    for text in arguments.words:
        try:
            found = signatures.parse(text, catalog)
        except signatures.SignatureError as error:
            for flaw in error.flaws:
                say(f"{text[: signatures.MAX_LENGTH]!r}: {flaw.cause}\n  {flaw.fix}")
            verdicts.append({"signature": text, "valid": False, "errors": [flaw._asdict() for flaw in error.flaws]})
        else:
            parts = {"tokens": found.tokens, "snapshot": found.snapshot, "extension": found.extension}
            verdicts.append({"signature": text, "valid": True, **parts})
    if arguments.json:
        print_json(verdicts)
    return verdicts


def _status(verdicts: list[dict[str, Any]]) -> int:
    return 0 if all(verdict["valid"] for verdict in verdicts) else 1
