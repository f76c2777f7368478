"""The `authentication` key of sources and destinations."""

from collections.abc import Iterator
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from wia_airflow.spec.model import Model, Problem, Text, Texts, invalid


def _service_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable or "{" in parts.netloc or " " in parts.netloc:
        raise invalid("this is not a URL with a fixed host", "write it like `https://api.example.com/orders`")
    if "@" in parts.netloc:
        raise invalid("a URL must not hold credentials", "put them in an Airflow connection: see `credentials_secret`")
    return url


ServiceUrl = Annotated[str, AfterValidator(_service_url)]
"""Where credentials may be sent, so no template can steer its host."""


class Authentication(Model):
    type: Literal["basic", "token", "key", "oauth"] = "basic"
    """How the connection's secret is used."""
    credentials_secret: Text
    """An Airflow connection id. It supplies the secret, and whatever `connection` leaves out."""
    token_url: ServiceUrl | None = None
    """For `oauth`: where tokens are fetched."""
    scopes: Texts = []
    """For `oauth`: the scopes to ask for."""

    def problems(self) -> Iterator[Problem]:
        for key in ("token_url", "scopes"):
            if getattr(self, key) and self.type != "oauth":
                yield Problem((key,), f"`{key}` only applies to `type: oauth`", "remove it, or change `type`")
        if self.type == "oauth" and self.scopes and not self.token_url:
            yield Problem(("scopes",), "`scopes` are only sent to a `token_url`", "add one, or remove them")
