"""The routes. Airflow leaves a plugin's routes open to anyone, so each names the right that it needs."""

import secrets
from typing import Annotated, Any

from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag, requires_authenticated
from airflow.configuration import conf
from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse

from wia_airflow import settings
from wia_airflow.errors import WiaError
from wia_airflow.ui import dags
from wia_airflow.ui.overview import overview_of
from wia_airflow.ui.rendering import render
from wia_airflow.ui.tab import Selection, tab_of

settings.airflow_option = lambda name: conf.get("wia", name, fallback=None)
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_authenticated())])


@app.get("/overview")
def overview(user: GetUserDep) -> HTMLResponse:
    return _page("overview.html", overview_of(dags.visible_to(user)))


@app.get("/dags/{dag_id}", dependencies=[Depends(requires_access_dag("GET"))])
def tab(dag_id: str, selection: Annotated[Selection, Query()], user: GetUserDep) -> HTMLResponse:
    if (dag := (visible := dags.visible_to(user)).get(dag_id)) is None:
        return _page("notice.html", {"message": "This DAG has no pipeline."}, 404)
    values = tab_of(dag, selection, visible, dags.may_see_rows(user, dag_id))
    return _page("tab.html", values | {"may_replay": dags.may_trigger(user, dag_id)})


@app.exception_handler(WiaError)
@app.exception_handler(OSError)
def unreadable(_: Request, error: Exception) -> HTMLResponse:
    return _page("notice.html", {"message": f"The API server cannot read `[wia] home`: {error}"}, 503)


def _page(template: str, values: dict[str, Any], status: int = 200) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
    )
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return HTMLResponse(render(template, values | {"nonce": nonce}), status, headers)
