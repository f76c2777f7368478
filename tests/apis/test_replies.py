import gzip
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import repeat
from secrets import token_hex

import pytest

from tests.support.project import day
from tests.support.web import Reply


def test_no_value_changes(project, api):
    text = """[{"orderId": 1234567890123456789012345, "zip": "007", "total": 12345678901234567.89, "note": ""},
               {"orderId": 2, "zip": "8", "total": 1,
                "note": null, "at": "2026-01-01T10:00:00.123456+05:30"}]"""
    project.run(api(text))
    assert project.table().column_names == ["order_id", "zip", "total", "note", "at"]
    assert project.rows() == [
        ("1234567890123456789012345", "007", Decimal("12345678901234567.89"), "", None),
        ("2", "8", 1, None, datetime(2026, 1, 1, 4, 30, 0, 123456, UTC)),
    ]


def test_a_late_page_widens_types_and_adds_columns(project, api):
    pages = [[{"n": number} for number in range(500)], [{"n": 2.7, "late": True}], []]
    project.run(api(lambda request: pages[int(request.query["page"]) - 1], pagination={"type": "page"}))
    assert project.rows()[-2:] == [(499, None), (2.7, True)]


NESTED = [{"id": 1, "shipTo": {"zip": "01", "geo": {"x": 1.5}, "on": "2026-01-02"}, "tags": ["a"]}, {"id": 2}]


def test_nested_values_are_kept(project, api):
    project.run(api(NESTED))
    assert project.rows() == [(1, NESTED[0]["shipTo"], ["a"]), (2, None, None)]


def test_nested_values_are_flattened_and_typed(project, api):
    project.run(api(NESTED, nested="flatten", columns={"ship_to_geo_x": "decimal(5,2)", "id": "integer"}))
    assert project.table().to_pylist()[0] == {
        "id": 1,
        "ship_to_zip": "01",
        "ship_to_geo_x": Decimal("1.50"),
        "ship_to_on": date(2026, 1, 2),
        "tags": ["a"],
    }


def test_a_schema_file_gives_the_types(project, api):
    project.write("order.json", '{"properties": {"on": {"type": "string"}}}')
    project.run(api([{"on": "2026-01-02"}], schema="order.json"))
    assert project.rows() == [("2026-01-02",)]


@pytest.mark.parametrize(
    ("keys", "pages"),
    [
        ({"format": "csv"}, ['\ufeffid,name\n1,"a\nb"\n2,é\n', "name,id\nc,3\n", "id,name\n"]),
        ({"format": "jsonl"}, ['{"id":1,"name":"a\\nb"}\r\n\n{"id":2,"name":"é"}', '{"id":3,"name":"c"}\n', ""]),
        (
            {"format": "xml", "records": "items/item"},
            [
                '<r><n>3</n><items><item id="1"><name>a\nb</name></item><item id="2"><name>é</name></item></items></r>',
                '<r><n>3</n><items><item id="3"><name>c</name></item></items></r>',
                "<r><n>3</n><items/></r>",
            ],
        ),
    ],
)
def test_other_formats_are_paged_too(project, api, keys, pages):
    by_offset = dict(zip("023", pages, strict=True))
    project.run(api(lambda request: by_offset[request.query["offset"]], pagination={"type": "offset"}, **keys))
    assert project.rows() == [(1, "a\nb"), (2, "é"), (3, "c")]


def test_xml_holds_its_next_link(project, api):
    pages = {"/orders": '<r><o><id>1</id></o><more href="/2"/></r>', "/2": "<r><o><id>2</id></o></r>"}
    paging = {"type": "next_url", "path": "more@href"}
    project.run(api(lambda request: pages[request.path], format="xml", records="o", pagination=paging))
    assert project.rows() == [(1,), (2,)]


def test_csv_is_decoded_by_its_charset_and_faults_name_the_page(project, api):
    reply = Reply("id\nJosé\n".encode("cp1252"), headers={"Content-Type": "text/csv; charset=windows-1252"})
    project.run(api(reply, format="csv"))
    assert project.rows() == [("José",)]
    assert "/orders, " in project.fail(api(reply, format="csv", columns={"id": "long"}))


def test_bad_records_fail_or_go_to_quarantine(project, api):
    text = '[{"n": 1}, 5, {"n": 2, "n": 3}, {"n": 2.5}, {"n": 4}]'
    assert "row 2: it is not a JSON object" in project.fail(api(text))
    config = api(text, columns={"n": "long"}, on_bad_row="quarantine")
    project.run(config)
    assert project.rows() == [(1,), (4,)]
    held = str(project.quarantine(config))
    assert all(each in held for each in ("same key twice", "not a JSON object", "2.5"))


@pytest.mark.parametrize(
    ("reply", "keys", "expected"),
    [
        ("<!DOCTYPE html><html>Sign in</html>", {}, "is an HTML page, not json"),
        ("<html><body>a,b</body></html>", {"format": "csv"}, "is an HTML page, not csv"),
        (Reply("<html>Oops</html>", 404), {}, "HTTP 404 Not Found with an HTML page"),
        ('[{"id": 1}, {"id"', {}, "not valid JSON"),
        ("", {}, "not valid JSON"),
        ({"error": "quota"}, {"format": "csv"}, "this is JSON, not csv"),
        ({"items": []}, {"records": "item"}, "did you mean `items`?"),
        ({"data": {"x": [{"id": 1}]}, "errors": [{"message": "denied"}]}, {"records": "data.x"}, "reports an error"),
        ({"data": [{"id": 1}], "n": 1}, {}, "set `records: data`"),
        ("<r><a/><a/></r>", {"format": "xml", "records": "b"}, "there is no `b`"),
        (Reply(repeat(b" " * 65536)), {"max_reply_megabytes": 1}, "larger than 1 MB"),
        (
            Reply(gzip.compress(bytes(5 << 20)), headers={"Content-Encoding": "gzip"}),
            {"max_reply_megabytes": 1},
            "1 MB",
        ),
    ],
)
def test_a_reply_that_is_no_data_changes_nothing(project, api, reply, keys, expected):
    project.run(api([{"id": 1}]))
    assert expected in project.fail(api(reply, **keys))
    assert project.rows() == [(1,)]


@pytest.mark.parametrize("reply", [{"items": []}, {"items": None}, {}, Reply(status=204)])
def test_no_records_leave_an_empty_destination_with_its_columns(project, api, reply):
    project.run(api([{"id": 1}]))
    project.run(api(reply, records="items?"))
    assert (project.table().column_names, project.rows()) == (["id"], [])


def test_a_window_is_filled_in_and_replaces_its_own_rows(project, server, api):
    params = {"from": "{{ data_interval_start }}", "tag": ["a&b", 1.10], "all": True}
    config = api(lambda request: [{"day": request.path}], "/{{ ds }}?v=2", {"destination": "out"}, params=params)
    for number in (1, 2, 1):
        project.run(config, *day(number))
    assert sorted(project.rows("out")) == [("/2026-01-01",), ("/2026-01-02",)]
    assert server.requests[0].target == "/2026-01-01?v=2&from=2026-01-01T00%3A00%3A00Z&tag=a%26b&tag=1.1&all=true"


@pytest.mark.parametrize("kind", ["json", "csv"])
def test_a_request_is_made_for_each_row_of_another_source(project, server, api, kind):
    project.write("shops.csv", "Shop Name,items\na/b?c,1\ngone,2\nd e,3\n")

    def answer(request):
        count = int(request.query["n"])
        rows = [{"n": n} for n in range(count)] if kind == "json" else "n\n" + "".join(f"{n}\n" for n in range(count))
        return Reply(status=404) if "gone" in request.path else rows

    per_row = {"source": {"type": "file", "path": "shops.csv"}, "keep": {"shop": "shop_name"}}
    keys = {"path": "/shops/{{ row.shop_name }}/orders", "params": {"n": "{{ row.items }}"}, "format": kind}
    assert "for row 2: HTTP 404" in project.fail(api(answer, per_row=per_row, **keys))
    project.run(api(answer, per_row=per_row | {"on_not_found": "skip"}, **keys))
    assert project.rows() == [(0, "a/b?c"), (0, "d e"), (1, "d e"), (2, "d e")]
    assert server.requests[0].target == "/shops/a%2Fb%3Fc/orders?n=1"


def test_the_rows_may_come_from_another_api(project, server, api):
    def answer(request):
        return [{"id": 1}, {"id": 2}] if request.path == "/all" else {"path": request.path, "tags": ["x"]}

    project.run(api(answer, "/one/{{ row.id }}", per_row={"source": {"type": "api", "url": f"{server.url}/all"}}))
    assert project.rows() == [("/one/1", ["x"]), ("/one/2", ["x"])]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"url": "https://{{ params.x }}/a"}, "fixed host"),
        ({"url": "https://me:pw@example.com"}, "must not hold credentials"),
        ({"body": {"a": 1}}, "a `GET` has no body"),
        ({"method": "POST", "body": {"a": ["{{ dss }}"]}}, "unknown template variable `dss`"),
        ({"headers": {"Authorization": "Bearer x"}}, "use `authentication`"),
        ({"pagination": {"type": "page", "path": "x"}}, "`path` means nothing for `type: page`"),
        ({"params": {"a": "{{ row.id }}"}}, "only a source with `per_row`"),
        ({"lookback": 5}, "needs `extraction_mode: incremental`"),
        ({"extraction_mode": "incremental", "incremental_key": "k", "params": {"a": "{{ ds }}"}}, "would skip records"),
    ],
)
def test_faults_in_the_config(project, api, keys, expected):
    assert expected in project.faults(api([], **keys))


@pytest.mark.parametrize(("kind", "reply"), [("json", [{"email": "private"}]), ("csv", "email\nprivate\n")])
def test_protected_values_reach_no_file_or_message(project, api, secret, kind, reply):
    secret(password=token_hex(32))
    sections = {"pipeline": {"protection_secret": "shop"}, "columns": [{"name": "email", "classification": "pii"}]}
    assert "private" not in project.fail(api(Reply("private", 400), sections=sections, format=kind))
    project.run(api(reply, sections=sections, format=kind))
    assert len(project.rows()) == 1
    assert not [file for file in project.folder.rglob("*") if file.is_file() and b"private" in file.read_bytes()]


def test_records_are_judged_by_a_json_schema(project, api):
    project.write("order.json", '{"type": "object", "properties": {"id": {"type": "integer", "minimum": 1}}}')
    config = api(
        [{"id": 1}, {"id": 0}, {"id": "2"}, {"id": 3}, {"id": 4}], schema="order.json", on_bad_row="quarantine"
    )
    project.run(config)
    assert (project.rows(), len(project.quarantine(config))) == ([(1,), (3,), (4,)], 2)


@pytest.mark.parametrize("nested", ["keep", "flatten"])
def test_a_given_date_order_is_used(project, api, nested):
    records = [{"on": "01/02/2026", "due": "03/04/2026"}]
    project.run(api(records, nested=nested, options={"date_order": "dmy"}, columns={"due": "date"}))
    assert project.rows() == [(date(2026, 2, 1), date(2026, 4, 3))]
