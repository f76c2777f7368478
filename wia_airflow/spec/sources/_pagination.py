"""The `pagination` key of an API source."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from wia_airflow.spec.model import Model, Problem, Text

_PAGED = {"size", "size_param", "max_pages"}
_SENT = _PAGED | {"param", "send_in", "has_more"}
_KEYS_OF = {
    "none": set(),
    "link_header": _PAGED,
    "next_url": _PAGED | {"path", "header", "has_more"},
    "cursor": _SENT | {"path", "header"},
    "offset": _SENT | {"start", "total"},
    "page": _SENT | {"start", "total", "total_pages"},
}


class Pagination(Model):
    type: Literal["next_url", "link_header", "cursor", "offset", "page", "none"]
    """How one page leads to the next. `none` reads one reply, even if it points to more."""
    path: Text | None = None
    """`next_url`, `cursor`: where the reply holds it, such as `links.next` or `data.-1.id`. Default: `next`."""
    header: Text | None = None
    """`next_url`, `cursor`: the header that holds it, instead of `path`."""
    param: Text | None = None
    """`cursor`, `offset`, `page`: the name under which it is sent. Default: the type's."""
    send_in: Literal["params", "body"] = "params"
    """Whether `param` and `size_param` go in the query or in the JSON body, where they are paths."""
    start: int | None = Field(None, ge=0)
    """The first `offset` (default 0) or `page` (default 1)."""
    size: int | None = Field(None, gt=0)
    """The page size to ask for. A shorter page does not end the paging."""
    size_param: Text = "limit"
    """The name under which `size` is sent."""
    total: Text | None = None
    """`offset`, `page`: where the reply holds the number of all records. Without an end, an empty page is it."""
    total_pages: Text | None = None
    """`page`: where the reply holds the number of pages."""
    has_more: Text | None = None
    """Where the reply holds true if another page follows, and false on the last."""
    max_pages: int = Field(100_000, gt=0)
    """More pages than this fail the run."""

    def problems(self) -> Iterator[Problem]:
        given = self.model_fields_set
        for key in sorted(given - _KEYS_OF[self.type] - {"type"}):
            yield Problem((key,), f"`{key}` means nothing for `type: {self.type}`", "remove it, or change `type`")
        for rivals in (["path", "header"], ["total", "total_pages", "has_more"]):
            if len(both := [key for key in rivals if key in given]) > 1:
                yield Problem((both[1],), f"`{both[0]}` and `{both[1]}` do the same job", "keep one")
        if "size_param" in given and not self.size:
            yield Problem(("size_param",), "`size_param` needs a `size`", "add it")
