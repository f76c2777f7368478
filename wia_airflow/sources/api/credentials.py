"""Puts a connection's secret on requests, fetching and renewing OAuth tokens as needed."""

import json
import logging
import math
import time
from base64 import b64encode
from dataclasses import replace
from urllib.parse import quote, quote_plus

import httpx

from wia_airflow import connections
from wia_airflow.errors import UserError
from wia_airflow.sources.api.http import Http, Request
from wia_airflow.spec.sources.api import ApiAuthentication

log = logging.getLogger(__name__)


class Credentials:
    def __init__(self, spec: ApiAuthentication, http: Http) -> None:
        self.spec, self.http = spec, http
        connection = connections.lookup(spec.credentials_secret)
        self._login, self._password = connection.login or "", connection.password or ""
        self._refresh_token: str | None = connection.extra.get("refresh_token")
        self._token, self._renew_at = "", -math.inf
        if not (self._password or (spec.type == "basic" and self._login) or self._refresh_token):
            raise UserError(f"the connection `{connection.id}` has no password\n  store the secret as its password")
        # Some APIs take their key as the user name, with no password.
        self._keep_secret(self._password or self._login, self._refresh_token or "")

    def on(self, request: Request) -> Request:
        spec = self.spec
        if spec.param:
            return replace(request, url=request.url.copy_set_param(spec.param, self._password))
        if spec.type == "basic":
            scheme, secret = "Basic", self._basic(self._login, self._password)
        elif spec.type == "oauth":
            scheme, secret = "Bearer", self._access_token()
        else:
            scheme, secret = "Bearer" if spec.type == "token" else "", self._password.strip()
        header = spec.header or ("X-API-Key" if spec.type == "key" else "Authorization")
        value = f"{scheme if spec.prefix is None else spec.prefix} {secret}".strip()
        return replace(request, headers={**request.headers, header.lower(): value})

    def renew(self) -> bool:
        """The server has refused the credentials. Returns whether the next request will carry new ones."""
        self._renew_at = -math.inf
        return self.spec.type == "oauth"

    def _access_token(self) -> str:
        if time.monotonic() >= self._renew_at:
            self._fetch_token()
        return self._token

    def _fetch_token(self) -> None:
        url = httpx.URL(self.spec.token_url or "")
        place, started = f"the token request to {url.copy_with(query=None)}", time.monotonic()
        reply = self.http.send(self._token_request(url), place)
        try:
            grant = json.loads(reply.body)
            self._token = str(grant["access_token"])
            lifetime = float(grant.get("expires_in") or math.inf)
        except (ValueError, KeyError, TypeError):
            # A good reply in a form that we do not know would hold the token, so it is not quoted.
            answer = "no `access_token` in JSON" if reply.response.is_success else self.http.describe(reply)
            fix = (
                f"check the connection `{self.spec.credentials_secret}` (its login is the client id, its password the "
                "secret), `scopes` and `client_credentials_in`"
            )
            if self._refresh_token:
                fix += "; its `refresh_token` must work more than once, since a new one is not saved"
            raise UserError(f"{place} got {answer}\n  {fix}") from None
        self._renew_at = started + lifetime * 0.9
        if self._refresh_token and grant.get("refresh_token", self._refresh_token) != self._refresh_token:
            log.warning("The server issued a new refresh token. It serves this run, but is not saved in the connection")
            self._refresh_token = grant["refresh_token"]
        self._keep_secret(self._token, self._refresh_token or "")

    def _token_request(self, url: httpx.URL) -> Request:
        form = {"grant_type": "client_credentials"}
        if self._refresh_token:
            form = {"grant_type": "refresh_token", "refresh_token": self._refresh_token}
        form |= self.spec.token_params | ({"scope": " ".join(self.spec.scopes)} if self.spec.scopes else {})
        headers = {"Accept": "application/json"}
        if self._password and self.spec.client_credentials_in == "header":
            # RFC 6749, 2.3.1: both are form-encoded first.
            headers["Authorization"] = f"Basic {self._basic(quote_plus(self._login), quote_plus(self._password))}"
        else:
            form |= {"client_id": self._login} | ({"client_secret": self._password} if self._password else {})
        return Request(url, "POST", headers, form=form)

    def _basic(self, login: str, password: str) -> str:
        encoded = b64encode(f"{login}:{password}".encode()).decode()
        self._keep_secret(encoded)
        return encoded

    def _keep_secret(self, *secrets: str) -> None:
        for secret in secrets:
            self.http.secrets |= {secret.strip(), quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]}
