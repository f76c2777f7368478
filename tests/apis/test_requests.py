import logging
import time
from base64 import b64decode
from itertools import count, pairwise
from urllib.parse import parse_qsl

import pytest

from tests.support.certificates import self_signed
from tests.support.web import Reply, serving_http

ROWS = [{"id": 1}]


def in_turn(*replies):
    waiting = iter(replies)
    return lambda _: next(waiting)


def now_again(status, body=b""):
    return Reply(body, status, {"Retry-After": "0"})


@pytest.mark.parametrize(
    ("login", "header", "expected"),
    [
        ({"type": "basic"}, "Authorization", "Basic bWU6czMrY3JldA=="),
        ({"type": "token"}, "Authorization", "Bearer s3+cret"),
        ({"type": "token", "prefix": "Token"}, "Authorization", "Token s3+cret"),
        ({"type": "key"}, "X-API-Key", "s3+cret"),
        ({"type": "key", "header": "Api-Token"}, "Api-Token", "s3+cret"),
    ],
)
def test_the_secret_is_sent_as_configured(project, server, api, secret, login, header, expected):
    project.run(api(ROWS, authentication=login | secret(login="me", password="s3+cret")))
    assert server.requests[0].headers[header] == expected


def test_a_secret_reaches_no_log_message_or_file(project, server, api, secret, caplog):
    def answer(request):
        if "p" not in request.query:
            return {"data": ROWS, "next": "?p=2"}
        return now_again(503 if len(server.requests) == 2 else 400, f"{request.target} {request.query['key']}")

    caplog.set_level(logging.DEBUG)
    login = {"type": "key", "param": "key", **secret(password="s3+cret")}
    config = api(answer, authentication=login, records="data", pagination={"type": "next_url"})
    result = project.wia("run", config, "--json")
    assert [request.query["key"] for request in server.requests] == ["s3+cret"] * 3
    assert "HTTP 400" in result.err
    stored = "".join(file.read_text(errors="replace") for file in project.folder.rglob("*") if file.is_file())
    assert "cret" not in (result.out + result.err + caplog.text + stored).replace("secret", "")


class Issuer:
    """Each token is good for two requests."""

    def __init__(self):
        self.numbers, self.uses, self.forms = count(1), {}, []

    def __call__(self, request):
        if request.path == "/token":
            self.forms.append(dict(parse_qsl(request.body.decode())) | {"basic": request.headers["Authorization"]})
            self.uses[f"Bearer t{(number := next(self.numbers))}"] = 2
            return {"access_token": f"t{number}", "expires_in": 3600, "refresh_token": f"r{number}"}
        token, page = request.headers["Authorization"], int(request.query["page"])
        self.uses[token] -= 1
        return Reply(status=401) if self.uses[token] < 0 else [{"id": page}] * (page < 5)


def test_a_token_that_expires_midway_is_fetched_anew(project, server, api, secret):
    login = {"type": "oauth", "token_url": f"{server.url}/token", "scopes": ["a", "b"]}
    login |= secret(login="me", password="p:w")
    project.run(api(issuer := Issuer(), authentication=login, pagination={"type": "page"}))
    assert project.rows() == [(1,), (2,), (3,), (4,)]
    assert [(form["grant_type"], form["scope"]) for form in issuer.forms] == [("client_credentials", "a b")] * 3
    assert b64decode(issuer.forms[0]["basic"].split()[1]) == b"me:p%3Aw"


def test_a_refresh_token_is_used_and_followed(project, server, api, secret):
    login = {"type": "oauth", "token_url": f"{server.url}/token", "client_credentials_in": "body"}
    login |= secret(login="me", password="pw", extra={"refresh_token": "r0"})
    project.run(api(issuer := Issuer(), authentication=login, pagination={"type": "page"}))
    assert [form["refresh_token"] for form in issuer.forms] == ["r0", "r1", "r2"]
    assert issuer.forms[0].items() >= {"client_id": "me", "client_secret": "pw", "basic": None}.items()


def test_refused_credentials_fail_at_once(project, server, api, secret):
    refusal = Reply({"error": "invalid_client"}, 401)
    assert "check the connection `shop`" in project.fail(api(refusal, authentication=secret(login="a", password="zz")))
    login = {"type": "oauth", "token_url": f"{server.url}/token", **secret(login="a", password="zz")}
    assert "invalid_client" in project.fail(api(refusal, authentication=login))
    assert len(server.requests) == 2
    secret(login="a", password="zz", extra={"refresh_token": "spent"})
    assert "must work more than once" in project.fail(api(refusal, authentication=login))


def test_retry_after_is_waited_for(project, api):
    times = []
    replies = in_turn(Reply(status=429, headers={"Retry-After": "1"}), ROWS)
    project.run(api(lambda request: times.append(time.monotonic()) or replies(request)))
    assert project.rows() == [(1,)]
    assert times[1] - times[0] >= 1


def test_a_wait_beyond_the_timeout_fails_at_once(project, api):
    reply = Reply(status=429, headers={"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"})
    assert "would pass the run's timeout" in project.fail(api(reply))


def test_retries_are_bounded(project, server, api):
    assert "gave up after 3 tries" in project.fail(api(now_again(503), max_retries=2))
    assert len(server.requests) == 3


def test_a_reply_that_breaks_off_is_asked_for_again(project, api):
    project.run(api(in_turn(Reply(iter([b"id\n1\n"]), headers={"Content-Length": 7}), "id\n1\n2\n"), format="csv"))
    assert project.rows() == [(1,), (2,)]


def test_a_reply_that_trickles_times_out(project, api):
    trickle = Reply(time.sleep(0.05) or b" " for _ in count())
    assert "Timeout" in project.fail(api(trickle, timeout_seconds=0.5, max_retries=0))


def test_requests_keep_to_the_rate(project, api, monkeypatch):
    from httpx import Client

    times, send = [], Client.send
    monkeypatch.setattr(Client, "send", lambda *given, **more: times.append(time.monotonic()) or send(*given, **more))
    answer = in_turn(*([{"id": number}] for number in range(4)), [])
    project.run(api(answer, pagination={"type": "page"}, requests_per_second=5))
    assert sum(later - earlier for earlier, later in pairwise(times)) > 0.6


def test_a_certificate_is_verified(project):
    with serving_http(lambda _: ROWS, tls=self_signed(project / "ca.pem")) as server:
        source = {"type": "api", "url": server.url}
        assert "set `ca_file`" in project.fail(project.config(source=source))
        project.run(project.config(source=source | {"ca_file": "ca.pem"}))
    assert project.rows() == [(1,)]
