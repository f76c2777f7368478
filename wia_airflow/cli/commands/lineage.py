"""Show where a dataset or column comes from and goes to, across pipelines."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from wia_airflow.cli.common import UsageError, print_json, say
from wia_airflow.errors import printable, suggest

if TYPE_CHECKING:
    from wia_airflow.lineage.graph import Branch, Graph, Node
    from wia_airflow.lineage.project import Project


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "subject", nargs="?", metavar="FILE|DIR|ID", help="a config, a folder of them, a pipeline id or a dataset id"
    )
    parser.add_argument("--column", metavar="NAME", help="follow one column of it")
    parser.add_argument("--dags", type=Path, metavar="DIR", help="all configs (default: those beside FILE, or ./dags)")
    parser.add_argument("--format", choices=["text", "json", "mermaid"], default="text")
    parser.add_argument("--json", action="store_const", const="json", dest="format", help="short for --format json")
    parser.set_defaults(handler=lineage)


def lineage(arguments: Namespace) -> None:
    from wia_airflow.lineage.graph import Graph, Node
    from wia_airflow.lineage.project import Project

    path = Path(arguments.subject or "dags")
    folder = arguments.dags or (path if path.is_dir() else path.parent if path.is_file() else Path("dags"))
    project = Project(folder, also=path if path.exists() else None)
    for entry in project.broken:
        say(f"{entry.path} has faults, so `{entry.id}` is shown as it last ran, if it did")
    datasets = _chosen(project, arguments.subject, path)
    if column := arguments.column:
        datasets = _having(project, datasets, column)
    graph, nodes = Graph(project.touching, project.derivations), [Node(each, column) for each in datasets]
    if arguments.format == "json":
        records = [{"lineage": graph.record(node)} for node in nodes]
        print_json(records[0] if len(records) == 1 and arguments.subject and not path.is_dir() else records)
    elif not nodes:
        say("no pipelines found\n  give a config or a folder of them")
    else:
        print("\n".join((_mermaid if arguments.format == "mermaid" else _text)(graph, nodes)))


def _chosen(project: "Project", subject: str | None, path: Path) -> list[str]:
    from wia_airflow.spec.loader import SUFFIXES, load_config

    everything = project.definitions
    if subject is None:
        ids = list(everything)
    elif subject in everything:
        ids = [subject]
    elif project.touching(subject):
        return [subject]
    elif path.is_dir():
        ids = project.ids_below(path)
    elif subject.lower().endswith(SUFFIXES):
        ids = [config.pipeline.id for config in load_config(path)]
    else:
        known = {*everything, *(dataset for each in everything.values() for dataset in each.datasets)}
        raise UsageError(f"no pipeline or dataset is called `{subject}`\n  {suggest(subject, known)}")
    return list(dict.fromkeys(everything[each].dataset_id for each in ids if each in everything))


def _having(project: "Project", datasets: list[str], column: str) -> list[str]:
    columns = {dataset: project.columns_of(dataset) for dataset in datasets}
    if found := [dataset for dataset, names in columns.items() if column.lower() in map(str.lower, names)]:
        return found
    known = {name for names in columns.values() for name in names}
    fix = suggest(column, known) if known else "run the pipeline once, or declare its source's `columns`"
    raise UsageError(f"no column `{column}` is known there\n  {fix}")


def _label(node: "Node") -> str:
    return printable(node.dataset_id + (f" [{node.column}]" if node.column else ""))


def _text(graph: "Graph", nodes: list["Node"]) -> Iterator[str]:
    def tree(branches: Iterable["Branch"], arrow: str, depth: int) -> Iterator[str]:
        for branch in branches:
            how = branch.how or branch.pipeline.transformation
            yield f"{'  ' * depth}{arrow} {_label(branch.node)}  ({branch.pipeline.pipeline_id}: {how})"
            yield from tree(branch.beyond, arrow, depth + 1)

    for node in nodes:
        yield _label(node)
        yield from tree(graph.branches(node, upstream=True), "<-", 1)
        yield from tree(graph.branches(node, upstream=False), "->", 1)


def _mermaid(graph: "Graph", nodes: list["Node"]) -> Iterator[str]:
    from wia_airflow.lineage.graph import edges

    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ./:-]", lambda char: f"#{ord(char[0])};", text) + '"'

    links = dict.fromkeys(
        (source, pipeline.pipeline_id, target)
        for node in nodes
        for upstream in (True, False)
        for source, pipeline, target in edges(node, graph.branches(node, upstream), upstream)
    )
    every = dict.fromkeys([*nodes, *(end for source, _, target in links for end in (source, target))])
    names = {node: f"n{index}" for index, node in enumerate(every)}
    yield "flowchart LR"
    yield from (f"  {name}[({quoted(_label(node))})]" for node, name in names.items())
    yield from (f"  {names[source]} -->|{quoted(pipeline)}| {names[target]}" for source, pipeline, target in links)
