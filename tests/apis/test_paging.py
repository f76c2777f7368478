import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.web import Reply, serving_http

ORDERS = [{"id": number} for number in range(7)]
IDS = [(number,) for number in range(7)]


def by_link(request):
    at = int(request.query.get("at", 0))
    return {"data": ORDERS[at : at + 3], "links": {"next": f"/orders?at={at + 3}" if at < 6 else None}}


def by_header(request):
    at = int(request.query.get("at", 0))
    links = f'</orders>; rel="first", </orders?at={at + 3}>; rel="next"' if at < 6 else '</orders>; rel="first"'
    return Reply({"data": ORDERS[at : at + 3]}, headers={"Link": links})


def by_last_id(request):
    at = int(request.query.get("after", -1)) + 1
    return {"data": ORDERS[at : at + 3], "has_more": at < 6}


def by_offset(request):  # It caps the page, whatever is asked for.
    return {"data": ORDERS[(at := int(request.query["offset"])) : at + 3], "count": 7}


def by_page(request):
    return {"data": ORDERS[(at := 3 * int(request.query["page"]) - 3) : at + 3], "meta": {"pages": 3}}


@pytest.mark.parametrize(
    ("answer", "pagination", "requests"),
    [
        (by_link, {"type": "next_url", "path": "links.next"}, 3),
        (by_header, {"type": "link_header"}, 3),
        (by_last_id, {"type": "cursor", "path": "data.-1.id", "param": "after", "has_more": "has_more"}, 3),
        (by_last_id, {"type": "cursor", "path": "data.-1.id", "param": "after"}, 4),
        (by_offset, {"type": "offset", "size": 100}, 4),
        (by_offset, {"type": "offset", "total": "count"}, 3),
        (by_page, {"type": "page"}, 4),
        (by_page, {"type": "page", "total_pages": "meta.pages"}, 3),
    ],
)
def test_each_kind_of_paging_reads_every_record_once(project, server, api, answer, pagination, requests):
    project.run(api(answer, records="data", pagination=pagination))
    assert project.rows() == IDS
    assert len(server.requests) == requests


def test_a_cursor_goes_into_a_posted_body(project, server, api):
    def answer(request):
        at = json.loads(request.body)["variables"].get("after", 0)
        return {"data": {"orders": {"nodes": ORDERS[at : at + 4], "pageInfo": {"end": at + 4, "more": not at}}}}

    paging = {"type": "cursor", "send_in": "body", "param": "variables.after"}
    paging |= {"path": "data.orders.pageInfo.end", "has_more": "data.orders.pageInfo.more"}
    body = {"query": "{ orders { nodes { id } } }", "variables": {"shop": 5}}
    project.run(api(answer, method="POST", body=body, records="data.orders.nodes", pagination=paging))
    assert project.rows() == IDS
    assert json.loads(server.requests[1].body) == body | {"variables": {"shop": 5, "after": 4}}


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(sizes=st.lists(st.integers(0, 3), min_size=1, max_size=6).filter(any))
def test_short_and_empty_pages_with_a_next_link_do_not_end_paging(project, api, sizes):
    def answer(request):
        page = int(request.query.get("p", 0))
        records = [{"id": sum(sizes[:page]) + at} for at in range(sizes[page])]
        return {"value": records} | ({"@odata.nextLink": f"?p={page + 1}"} if page + 1 < len(sizes) else {})

    project.run(api(answer, records="value", pagination={"type": "next_url", "path": "@odata.nextLink"}))
    assert project.rows() == [(number,) for number in range(sum(sizes))]


def test_a_link_that_repeats_is_an_error(project, api):
    def answer(request):
        at = int(request.query.get("at", 0))
        return {"data": [{"id": at}], "next": f"/orders?at={at % 2 + 1}"}

    message = project.fail(api(answer, records="data", pagination={"type": "next_url"}))
    assert "page 3 leads to a page that was already read" in message
    assert not (project / "out.parquet").exists()


def test_an_api_that_ignores_the_page_number_is_an_error(project, api):
    assert "page 2 has the same records" in project.fail(api(ORDERS, pagination={"type": "page"}))


def test_endless_pages_are_an_error(project, api):
    config = api(lambda request: [request.query], pagination={"type": "page", "max_pages": 4})
    assert "page 4 is still not the last" in project.fail(config)


@pytest.mark.parametrize("redirect", [False, True])
def test_nothing_is_sent_to_another_host(project, api, secret, redirect):
    with serving_http(lambda _: []) as other:
        answer = Reply(status=302, headers={"Location": other.url}) if redirect else {"data": ORDERS, "next": other.url}
        login = {"type": "token", **secret(password="s3cret")}
        message = project.fail(api(answer, records="data", pagination={"type": "next_url"}, authentication=login))
    assert f"leads to {other.url}" in message
    assert not other.requests


def test_a_redirect_on_the_same_host_is_followed(project, api):
    moved = Reply(status=301, headers={"Location": "/orders/"})
    project.run(api(lambda request: ORDERS if request.path == "/orders/" else moved))
    assert project.rows() == IDS


def test_further_pages_are_never_left_out_in_silence(project, api):
    assert "has `links.next`, so there are more pages" in project.fail(api(by_link, records="data"))
    assert "has a `Link` header" in project.fail(api(by_header, records="data"))
    slip = {"type": "next_url", "path": "link.next"}
    assert "did you mean `links.next`" in project.fail(api(by_link, records="data", pagination=slip))
    project.run(api(by_link, records="data", pagination={"type": "none"}))
    assert project.rows() == IDS[:3]


@pytest.mark.parametrize(
    "sign", [{"total_pages": 2}, {"meta": {"totalCount": 2}}, {"pagination": {"next_cursor": "x"}}]
)
def test_a_reply_that_counts_more_than_it_holds_needs_pagination(project, api, sign):
    assert "there are more pages" in project.fail(api({"data": [{"id": 1}]} | sign, records="data"))
    project.run(api({"data": [{"id": 1}], "total_pages": 1, "total_count": 1, "total": 99}, records="data"))
    assert project.rows() == [(1,)]


def test_fewer_records_than_the_total_are_an_error(project, api):
    config = api(lambda r: by_offset(r) | {"count": 9}, records="data", pagination={"type": "offset", "total": "count"})
    assert "more records than these 7" in project.fail(config)
