"""Steps over an incremental source see only its new rows. This finds SQL for which that is not enough."""

import re
from collections.abc import Collection, Iterator

import sqlglot
from sqlglot import exp

from wia_airflow.spec.sql import replace_parameters

_PLACEHOLDER = "__wia_parameter_"


def parse(sql: str) -> exp.Expression:
    """Raises `sqlglot.errors.SqlglotError`."""
    tree = sqlglot.parse_one(replace_parameters(sql, lambda name: f"{_PLACEHOLDER}{name}()"), "duckdb")
    assert isinstance(tree, exp.Expression)
    return tree


def needs_all_rows(sql: str, partial: Collection[str]) -> str | None:
    """What in the query would give another result on all rows of the `partial` tables, in words; else None."""
    tree = parse(sql)
    partial = _with_derived(tree, partial)
    for pivot in tree.find_all(exp.Pivot):
        if not pivot.unpivot and _is_partial(pivot if pivot.this else pivot.parent_select or tree, partial):
            return "a PIVOT"
    return next((why for query in tree.find_all(exp.Query) for why in _reasons(query, partial)), None)


def carrying(sql: str, partial: Collection[str], columns: list[str]) -> str:
    """The row-wise query, with `columns` of the `partial` tables passed along to its result."""
    tree = parse(sql)
    partial = _with_derived(tree, partial)
    for select in tree.find_all(exp.Select):
        table = select.args.get("from_") and select.args["from_"].this
        if table and _is_partial(table, partial) and not _is_lookup(select):
            name = table.alias_or_name
            stars = (each for each in select.expressions if each.is_star and getattr(each, "table", "") in ("", name))
            if not any(stars):
                select.expressions.extend(exp.column(column, name or None) for column in columns)
    return re.sub(rf"{_PLACEHOLDER}(\w+)\(\)", r" :\1", tree.sql("duckdb", normalize_functions=False))


def _with_derived(tree: exp.Expression, partial: Collection[str]) -> set[str]:
    names = {name.lower() for name in partial}
    for cte in tree.find_all(exp.CTE, bfs=False):
        if _is_partial(cte.this, names):
            names.add(cte.alias.lower())
    return names


def _is_partial(node: exp.Expression | exp.Query, partial: Collection[str]) -> bool:
    return any(table.name.lower() in partial for table in node.find_all(exp.Table))


def _is_lookup(query: exp.Expression) -> bool:
    """Whether it is a subquery that gives values to an expression, rather than rows to a query."""
    parent = query.parent
    while isinstance(parent, exp.Subquery | exp.SetOperation):
        parent = parent.parent
    return parent is not None and not isinstance(parent, exp.From | exp.Join | exp.CTE)


def _reasons(query: exp.Query, partial: Collection[str]) -> Iterator[str]:
    if not _is_partial(query, partial):
        return
    if query.args.get("limit") or query.args.get("offset"):
        yield "a LIMIT"
    if isinstance(query, exp.SetOperation):
        if query.args.get("distinct") or not isinstance(query, exp.Union):
            yield f"a distinct {query.key.upper()}"
        if not (_is_partial(query.left, partial) and _is_partial(query.right, partial)):
            yield "a union with other rows, which every run would add again"
    if not isinstance(query, exp.Select):
        return
    if _is_lookup(query):
        yield "a subquery"
    own = [node for node in query.find_all(exp.AggFunc, exp.Window) if node.parent_select is query]
    if any(isinstance(node, exp.Window) for node in own):
        yield "a window function"
    if own or query.args.get("group"):
        yield "an aggregate"
    if query.args.get("distinct"):
        yield "DISTINCT"
    for join in (join for join in query.find_all(exp.Join) if join.parent_select is query):
        if _is_partial(join.this, partial):
            yield "a join to it"
        elif join.side != "LEFT" and not isinstance(join.this, exp.Unnest | exp.Lateral):
            yield "an inner join, which drops for good a row whose match comes later"
