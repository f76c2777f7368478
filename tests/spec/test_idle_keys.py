"""A key that would have no effect is refused."""

import pytest

from tests.support.project import sql_step

API = {"type": "api", "url": "http://127.0.0.1/rows"}
TABLE = {"dialect": "postgresql", "host": "127.0.0.1", "database": "shop", "table": "orders"}
OAUTH = {"type": "oauth", "credentials_secret": "login"}


def topic(connection=None, **keys):
    cluster = {"bootstrap_servers": "127.0.0.1:9092", **(connection or {})}
    return {"source": {"type": "stream", "topic": "orders", "connection": cluster, **keys}}


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"pipeline": {"schedule": "@continuous", "tasks": "stages"}}, "always runs in one task"),
        ({"transformations": [sql_step("FROM source") | {"scope": "batch"}]}, "`scope` has no effect"),
        ({"validations": [{"rule": "no_gaps"}]}, "needs a `market` source"),
        ({"destination": {"path": "out.json", "options": {"records": "data"}}}, "a plain list of rows"),
        ({"source": API | {"primary_key": "id"}}, "`primary_key` has no effect"),
        ({"source": API | {"ca_file": "ca.pem"}}, "no effect without TLS"),
        ({"source": API | {"format": "csv", "nested": "flatten"}}, "nothing to flatten"),
        ({"source": API | {"pagination": {"type": "none", "max_pages": 3}}}, "`max_pages` means nothing"),
        ({"source": API | {"per_row": {"source": {"type": "file", "path": "a", "decrypt": "id"}}}}, "not decrypted"),
        (
            {"source": {"type": "database", "connection": TABLE | {"sslmode": "disable", "sslrootcert": "ca.pem"}}},
            "`sslrootcert` has no effect",
        ),
        (
            {"source": {"type": "database", "connection": TABLE, "authentication": OAUTH | {"scopes": "read"}}},
            "only sent to a `token_url`",
        ),
        (topic(key_format="long"), "`key_format` has no effect"),
        (topic({"security_protocol": "PLAINTEXT", "ca_file": "ca.pem"}), "`ca_file` has no effect under `PLAINTEXT`"),
        (topic({"security_protocol": "SSL", "sasl_mechanism": "PLAIN"}), "`sasl_mechanism` has no effect under `SSL`"),
        (topic({"security_protocol": "SSL"}, authentication=OAUTH | {"token_url": API["url"]}), "sends no token"),
        (topic(schema_registry={"url": API["url"], "ca_file": "ca.pem"}), "no effect without TLS"),
    ],
)
def test_a_key_without_effect_is_refused(project, sections, expected):
    assert expected in project.faults(project.config(**sections))
