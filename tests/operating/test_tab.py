"""The Data tab, rendered without a server."""


def test_rows_are_kept_from_those_who_may_not_read_the_logs(project):
    from wia_airflow.ui.dags import Dag
    from wia_airflow.ui.rendering import render
    from wia_airflow.ui.tab import Selection, tab_of

    def page(with_rows):
        dag = Dag("p", False, None)
        return render("tab.html", tab_of(dag, Selection(), {"p": dag}, with_rows) | {"nonce": "", "may_replay": False})

    def config(severity):
        return project.config(validations=[{"field": "name", "rule": "regex", "pattern": "^a", "severity": severity}])

    project.write("in.csv", "name\nann\nzebedee\n")
    project.run(config("critical"))
    project.fail(config("blocker"))
    assert page(with_rows=True).count("zebedee") >= 3
    hidden = page(with_rows=False)
    assert "zebedee" not in hidden
    assert "check `name_regex` failed for 1 of 2 rows" in hidden
