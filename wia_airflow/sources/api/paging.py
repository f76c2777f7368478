"""Leads from one page to the request for the next, and notices when paging has gone wrong."""

import logging
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from wia_airflow.errors import DataError, TransientError, UserError
from wia_airflow.sources.api.http import Request, on_same_host
from wia_airflow.sources.api.pages import MISSING, Page
from wia_airflow.spec.sources._pagination import Pagination

log = logging.getLogger(__name__)
_USUAL_LINKS = ("next", "next_url", "next_page", "nextLink", "@odata.nextLink", "links.next", "paging.next")
_USUAL_TOKENS = ("has_more", "hasMore", "next_cursor", "nextCursor", "next_page_token", "nextPageToken")
_USUAL_PAGE_COUNTS = ("total_pages", "totalPages", "last_page")
_USUAL_RECORD_COUNTS = ("total_count", "totalCount", "total_results", "totalResults", "@odata.count")


class Pager:
    """Follows the pages of one request."""

    def __init__(self, spec: Pagination | None, request: Request) -> None:
        self.configured = spec is not None
        self.spec = spec = spec or Pagination(type="none")
        self.pages = self.records = 0
        self._start = int(spec.type == "page") if spec.start is None else spec.start
        self._base = self._with(request, spec.size_param, spec.size) if spec.size else request
        self._sent: set[int] = set()
        self._previous: int | None = None

    def first(self) -> Request:
        request = self._at(self._start) if self.spec.type in ("offset", "page") else self._base
        self._sent.add(hash(repr(request)))
        return request

    def after(self, page: Page) -> Request | None:
        """The next request, or None if this page is the last."""
        self.pages += 1
        self.records += page.count
        if page.count and page.fingerprint == self._previous:
            raise DataError(
                f"{page.place} has the same records as the page before, so paging would never end\n"
                "  the API may not know the name in `pagination.param`"
            )
        self._previous = page.fingerprint
        if not self.configured:
            _refuse_if_paged(page)
        if (request := self._next(page)) is None:
            return None
        if hash(repr(request)) in self._sent:
            raise DataError(
                f"{page.place} leads to a page that was already read, so paging would never end\n"
                "  check `pagination`; if the API repeats its last link or cursor, name its flag in `has_more`"
            )
        if self.pages >= self.spec.max_pages:
            raise UserError(f"{page.place} is still not the last\n  check `pagination`, or raise its `max_pages`")
        self._sent.add(hash(repr(request)))
        return request

    def _next(self, page: Page) -> Request | None:
        kind, more = self.spec.type, self._promises_more(page)
        if kind == "none" or more is False:
            return None
        if kind == "page":
            if not page.count and self.spec.total and more:
                raise self._ended_early(page)
            return self._at(self._start + self.pages) if page.count or more else None
        if kind == "offset":
            pointer: Any = self._start + self.records if page.count else None
        else:
            pointer = page.next_link if kind == "link_header" else self._pointer(page)
        if pointer is None:
            if more:
                raise self._ended_early(page)
            return None
        if kind in ("offset", "cursor"):
            return self._at(pointer)
        what = f"{page.place}: the next link"
        if not isinstance(pointer, str):
            raise DataError(f"{what} is not a URL\n  to send it as a parameter, use `type: cursor`")
        return replace(self._base, url=on_same_host(page.url, pointer, what))

    def _promises_more(self, page: Page) -> bool | None:
        """What the reply says about further pages, if the config knows where to look."""
        spec = self.spec
        if not (path := spec.has_more or spec.total or spec.total_pages):
            return None
        text = str(value := page.value(path)).lower()
        if spec.has_more and text in ("true", "false", "1", "0"):
            return text in ("true", "1")
        if not spec.has_more and text.isdecimal():
            done = self.pages if spec.total_pages else self.records
            in_same_unit = bool(spec.total_pages) or spec.type == "offset"
            skipped = max(self._start - int(spec.type == "page"), 0) if in_same_unit else 0
            return skipped + done < int(text)
        found = "missing" if value is MISSING else f"not {'true or false' if spec.has_more else 'a count'}"
        raise DataError(f"{page.place}: `{path}` is {found}\n  check `pagination`; the reply has {page.outline}")

    def _pointer(self, page: Page) -> Any:
        """The next link or cursor, or None."""
        if self.spec.header:
            return page.headers.get(self.spec.header) or None
        path = self.spec.path or "next"
        value = page.value(path)
        if value is MISSING and self.pages == 1:  # Many APIs leave it out of the last page, but this may be a slip.
            others = [key for key in get_close_matches(path, page.paths, cutoff=0.75) if page.value(key)]
            others = [key for key in others if not path.startswith(f"{key}.") and "prev" not in key.lower()]
            if others or (others := _signs_of_more(page)):
                raise DataError(f"{page.place} has no `{path}`\n  did you mean `{others[0]}` in `pagination.path`?")
            log.warning(f"{page.place} has no `{path}`, so it is taken for the only page")
        if isinstance(value, dict | list):
            raise DataError(f"{page.place}: `{path}` is not a single value\n  extend `pagination.path` to one")
        return None if value is MISSING or value is False or value == "" else value

    def _ended_early(self, page: Page) -> TransientError:
        return TransientError(
            f"{page.place} says that there are more records than these {self.records:,}, but does not lead to them\n"
            "  if the API limits how deep paging goes, narrow the request with a window or `incremental_key`"
        )

    def _at(self, position: Any) -> Request:
        return self._with(self._base, self.spec.param or self.spec.type, position)

    def _with(self, request: Request, name: str, value: Any) -> Request:
        if self.spec.send_in == "body":
            return replace(request, json=_placed(request.json, name.split("."), value))
        return replace(request, url=request.url.copy_set_param(name, str(value)))


def _placed(body: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    body = body if isinstance(body, dict) else {}
    return body | {path[0]: _placed(body.get(path[0]), path[1:], value)}


def _signs_of_more(page: Page) -> list[str]:
    return [path for path in _anywhere(_USUAL_LINKS + _USUAL_TOKENS) if page.value(path)]


def _larger_totals(page: Page) -> list[str]:
    """Where the reply counts more pages or records than its own. A bare `total` may as well be a sum of money."""
    own = dict.fromkeys(_anywhere(_USUAL_PAGE_COUNTS), 1) | dict.fromkeys(_anywhere(_USUAL_RECORD_COUNTS), page.count)
    return [path for path, count in own.items() if type(total := page.value(path)) is int and total > count]


def _anywhere(keys: tuple[str, ...]) -> list[str]:
    return [f"{envelope}{key}" for envelope in ("", "meta.", "pagination.") for key in keys]


def _refuse_if_paged(page: Page) -> None:
    """Loading only the first page would look like success."""
    paths = [*_signs_of_more(page), *_larger_totals(page)]
    signs = ["a `Link` header"] if page.next_link else [f"`{path}`" for path in paths]
    if signs and not page.is_one_record:
        raise UserError(
            f"{page.place} has {signs[0]}, so there are more pages\n"
            "  add `pagination`, or `pagination: {type: none}` to read only this one"
        )
