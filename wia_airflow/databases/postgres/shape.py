"""Notices the changes of a table that alter its rows without a word in the log."""

from typing import Any

from wia_airflow.databases.postgres import Postgres
from wia_airflow.databases.reading import Relation

Shape = dict[str, Any]


def shape_of(session: Postgres, relation: Relation) -> Shape:
    oid = session.oid(str(relation.table))
    [(table, file, partitions, numbers, defaulted)] = session.execute(f"""
        WITH parts AS (SELECT relid FROM pg_partition_tree({oid}) WHERE level > 0)
        SELECT {oid}::oid, pg_relation_filenode({oid}),
               (SELECT md5(string_agg(pg_relation_filenode(relid)::text, ' ' ORDER BY relid)) FROM parts),
               (SELECT json_object_agg(attname, attnum) FROM pg_attribute WHERE attrelid = {oid}),
               ARRAY(SELECT DISTINCT attname::text FROM pg_attribute
                     WHERE atthasmissing AND attrelid IN (SELECT {oid} UNION TABLE parts) ORDER BY 1)""")
    return {
        "table": table,
        "file": file,
        "partitions": partitions,
        "key": list(relation.key),
        "columns": {column.name: [numbers.get(column.name), column.native] for column in relation.columns},
        "defaulted": defaulted,
    }


def unlogged_change(was: Shape, now: Shape) -> str | None:
    if (was["table"], was["key"]) != (now["table"], now["key"]):
        return "the table or its key was made anew"
    if was["partitions"] != now["partitions"]:
        return "a partition was attached, dropped or rewritten"
    numbers = {number for number, _ in was["columns"].values()}
    for name, column in now["columns"].items():
        if name in was["columns"]:
            if column != was["columns"][name]:
                return f"the column `{name}` was replaced or retyped"
        elif column[0] in numbers:
            return f"a column was renamed to `{name}`"
        elif name in now["defaulted"] or was["file"] != now["file"]:  # A default that varies rewrites the table.
            return f"the column `{name}` was added with values"
    return None


def rewritten_values(session: Postgres, was: Shape, now: Shape) -> str | None:
    """`ALTER COLUMN … USING` may keep the type. Unlike a vacuum, it changes the table's file and a column together."""
    if was["file"] == now["file"]:
        return None
    altered = session.execute(f"""
        SELECT attname FROM pg_attribute AS a JOIN pg_class AS c ON c.oid = attrelid
        WHERE attrelid = {now["table"]} AND a.xmin = c.xmin""")
    return next((f"the column `{name}` was rewritten" for (name,) in altered if name in now["columns"]), None)
