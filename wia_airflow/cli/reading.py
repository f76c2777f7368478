"""What `wia convert` and `wia schema infer` share: files read as a source would, with its keys as flags."""

import logging
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from wia_airflow.cli.common import UsageError, split_pairs

if TYPE_CHECKING:
    from wia_airflow.batch.dataset import Dataset
    from wia_airflow.batch.workspace import Workspace
    from wia_airflow.spec.model import Model

M = TypeVar("M", bound="Model")


def add_reading_arguments(parser: ArgumentParser, column_names: str) -> None:
    pairs: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--from", dest="format", metavar="FORMAT", help="the input's format; default: by extension")
    parser.add_argument("-o", "--option", metavar="KEY=VALUE", help="one of a source's `options`", **pairs)
    parser.add_argument("-c", "--column", metavar="NAME=TYPE", help="declare a column's type", **pairs)
    parser.add_argument("--schema", metavar="FILE", help="a JSON Schema, .avsc, .xsd or .proto file")
    parser.add_argument("--column-names", choices=["keep", "snake_case"], default=column_names)


def pairs_of(texts: list[str]) -> dict[str, Any]:
    """Flags of the form `KEY=VALUE`. `null_values` may be given more than once."""
    pairs = split_pairs(texts)
    markers = [value for key, value in pairs if key == "null_values"]
    return dict(pairs) | ({"null_values": markers} if markers else {})


def validated(model: type[M], **keys: Any) -> M:
    from pydantic import ValidationError

    try:
        return model.model_validate({key: value for key, value in keys.items() if value})
    except ValidationError as error:
        fault = error.errors()[0]
        fix = fault.get("ctx", {}).get("fix", "see `--help`")
        raise UsageError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}\n  {fix}") from None


@contextmanager
def workspace(folder: Path | None = None) -> Iterator["Workspace"]:
    """With its staging in a temporary folder inside `folder`."""
    from wia_airflow.batch.workspace import Workspace
    from wia_airflow.storage import locate

    logging.basicConfig(format="%(message)s")
    with tempfile.TemporaryDirectory(prefix="_wia_", dir=folder) as staging, Workspace(locate(staging)) as work:
        yield work


def read_input(path: str, arguments: Namespace, work: "Workspace", final: bool = False) -> "Dataset":
    """The rows of a file, folder, glob or Delta table."""
    from wia_airflow.batch.types import arrow_type
    from wia_airflow.errors import DataError
    from wia_airflow.formats import format_named
    from wia_airflow.formats.inference import Reading
    from wia_airflow.sources.file.labels import read_labelled
    from wia_airflow.sources.file.listing import list_files
    from wia_airflow.spec.formats import DELTA, format_of
    from wia_airflow.spec.sources.file import FileSourceSpec
    from wia_airflow.storage import locate

    spec = validated(
        FileSourceSpec,
        type="file",
        path=path,
        format=arguments.format,
        options=pairs_of(arguments.option),
        columns=pairs_of(arguments.column),
        schema=arguments.schema,
    )
    declared = {name: arrow_type(kind) for name, kind in spec.columns.items()}
    reading, location = Reading(declared, keep_names=arguments.column_names == "keep", final=final), locate(path)
    if spec.format == DELTA or (location / "_delta_log").children():
        from wia_airflow.formats import delta

        if (table := delta.open_table(location)) is None:
            raise DataError(f"there is no Delta table at {location}\n  check the path")
        return delta.read_table(table, location, reading, work).rows
    if not (files := (listing := list_files(location, path)).files):
        raise DataError(f"no file matches {location}\n  check the path")
    name, *others = {spec.format or format_of(file.url) for file in files.values()}
    if name is None or others:
        raise UsageError(f"cannot tell one format for {location}\n  name it with `--from`")
    return read_labelled(format_named(name, spec, Path.cwd()), files, listing.types, False, reading, work).rows
