"""One service, end to end: its pages in a browser, its run form and its notifications."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from services import (
    ServiceProcess,
    find_database_files_containing,
    open_browser_page,
    query_database,
    read_notifications,
)
from support import (
    CLINIC_SPEC,
    LOGITFLOW,
    make_clinic_frame,
    run_command,
    wait_until,
    write_dataset,
)

from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

MARKUP_NAME = "<img src=x onerror=alert(1)>[a](b)"
SPEC = CLINIC_SPEC.replace("weight =", f'"{MARKUP_NAME}" =')


def make_frame(row_count):
    return make_clinic_frame(500)[:row_count].rename(columns={"weight": MARKUP_NAME})


def create_automation(service, site):
    """Create the automation as docs/operations.md says, with a webhook to `site`."""
    site.pages["/hook"] = b"ok"
    automation = service.api.build_documented_automation(f"{site.url}/hook")
    Path("alerts.yaml").write_text(yaml.safe_dump(automation))
    result = run_command(
        *("automation", "create", "--from-file", "alerts.yaml"),
        program=LOGITFLOW.with_name("prefect"),
        PREFECT_API_URL=f"{service.api.url}/api",
        PREFECT_API_AUTH_STRING=service.password,
    )
    assert result.returncode == 0


def test_ui_shows_promotion_hold_and_rollback(tmp_path, store, site):
    home = tmp_path / "home"
    spec = write_dataset(tmp_path, make_frame(400), spec=SPEC)
    version_store = VersionStore(store, "clinic")
    run_command("train", spec, LOGITFLOW_HOME=home)
    with ServiceProcess(home, spec, "--cron", "0 0 29 2 *") as service, open_browser_page() as page:
        api = service.api
        ui_url = service.startup["ui"]
        links = service.startup["datasets"]["clinic"]
        create_automation(service, site)
        requested_urls = []
        first_id = version_store.get_live_id()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(ui_url)
        page.fill("input[type=password]", service.password)
        page.keyboard.press("Enter")
        page.get_by_text("Logout").wait_for()

        def assert_page_shows(url, text, screenshot_name):
            page.goto(url)
            wait_for_text(text, screenshot_name)

        def wait_for_text(text, screenshot_name):
            """Leaving a page while it checks the password would sign the browser out."""
            page.get_by_text(text).first.wait_for()
            if directory := os.environ.get("SCREENSHOTS"):
                page.wait_for_timeout(1000)
                page.screenshot(path=f"{directory}/{screenshot_name}.png")

        def assert_status_shows(text, screenshot_name):
            markdown = api.wait_for_status("clinic", text)
            assert_page_shows(links["status"], text, screenshot_name)
            return markdown

        def assert_report_shows(version_id, text, screenshot_name):
            page.goto(links["status"])
            page.get_by_role("link", name=version_id, exact=True).click()
            wait_for_text(text, screenshot_name)

        def find_newest_artifact_url(kind):
            page.goto(links["report"].replace("-report", f"-{kind}"))
            return ui_url + page.locator("a[href*='/artifacts/artifact/']").first.get_attribute(
                "href"
            )

        assert_status_shows(f"version {first_id} is live", "first")

        make_frame(150).to_csv("short.csv", index=False)
        held = api.wait_for_run(
            api.start_run("clinic", name="my try", parameters={"sources": ["short.csv"]})
        )
        assert (held["state_type"], held["state_name"]) == ("FAILED", "Held")
        assert held["name"].startswith("my try: held. The export shrank")
        assert re.search(
            rf"Live when this run ended: {first_id}, with an AUC of 0\.\d\d",
            held["state"]["message"],
        )
        assert_page_shows(f"{ui_url}/v2/runs/flow-run/{held['id']}", "The export shrank", "run")
        for url in (links["status"], service.startup["app"]):
            page.locator(f"a[href='{url}']").wait_for()
        assert "**Held:**" in assert_status_shows("The last run: held. The export shrank", "held")
        deployment = api.find_deployment("clinic")
        deployment_url = f"{ui_url}/v2/deployments/deployment/{deployment['id']}"
        assert_page_shows(f"{deployment_url}?tab=Description", "Current status", "deployment")
        page.get_by_role("link", name="Current status").click()
        page.locator(
            f"a[href='{service.startup['app']}']", has_text="Open the dashboard"
        ).wait_for()

        second_id = version_store.get_latest_version().id
        run_command("promote", spec, "--version", second_id, LOGITFLOW_HOME=home)
        assert_status_shows(f"version {second_id} is live", "promoted")
        # A wide table's report exceeds the size limit of an event.
        report = api.find_artifacts("clinic-report")[-1]
        padded = {"data": report["data"] + " " * 2_000_000}
        api.client.patch(f"/artifacts/{report['id']}", json=padded).raise_for_status()
        assert run_command("rollback", spec, LOGITFLOW_HOME=home).stderr == ""
        markdown = assert_status_shows(f"version {first_id} is live", "rolled-back")
        assert "The export shrank" in markdown  # the hold's reason outlasts both moves
        wait_until(lambda: first_id in api.find_artifacts("clinic-report")[0]["description"])
        assert_report_shows(second_id, "Do not use it: it was withdrawn", "withdrawn-report")
        assert_page_shows(links["report"], f"publish {second_id}", "reports")
        assert_page_shows(
            find_newest_artifact_url("report"), f"Version {first_id} has served", "report"
        )
        images = "[...document.querySelectorAll('img[src^=\"data:image/png\"]')]"
        page.wait_for_function(f"{images}.filter(image => image.naturalWidth > 500).length >= 9")
        assert_page_shows(find_newest_artifact_url("weights"), MARKUP_NAME, "weights")
        assert page.locator("th").nth(1).inner_text() == "newton/additive"
        assert_page_shows(
            find_newest_artifact_url("metrics"), "newton/additive (this version)", "metrics"
        )

        assert_page_shows(f"{deployment_url}/run", "step_size", "form")
        assert page.get_by_text('Property is type "None"').count() == 0
        page.wait_for_timeout(1000)  # by then the form has put null in its empty fields
        page.locator("button[type=submit]").click()
        [unchanged] = wait_until(lambda: api.find_runs("COMPLETED", deployment="clinic"))
        assert unchanged["name"].endswith(": unchanged")
        page.goto(f"{ui_url}/v2/runs/flow-run/{unchanged['id']}?tab=Artifacts")
        page.get_by_text("Result: unchanged").click()
        page.wait_for_url("**/artifacts/artifact/**")
        wait_for_text("Live when this run ended", "result")
        secret_parameters = {"sources": [f"{site.url}/gone.csv?token=hunter2"]}
        failed = api.wait_for_run(api.start_run("clinic", parameters=secret_parameters))
        assert (failed["name"], "hunter2" in str(failed)) == ("clinic: failed", False)
        assert find_database_files_containing(home, "hunter2") == []
        make_frame(400).astype(object).assign(outcome="Jane Roe").to_csv("bad.csv", index=False)
        invalid = api.wait_for_run(api.start_run("clinic", parameters={"sources": ["bad.csv"]}))
        assert "line 2, outcome: <…> is not" in invalid["state"]["message"]
        assert_page_shows(f"{ui_url}/v2/runs", "clinic: failed", "runs")
        task_query = (
            f"select id from task_run where flow_run_id = '{invalid['id']}' and name = 'validate'"
        )
        [(task_run_id,)] = wait_until(lambda: query_database(home, task_query))
        assert_page_shows(f"{ui_url}/v2/runs/task-run/{task_run_id}", "line 2, outcome", "task")

        make_frame(400).to_csv("bad.csv", index=False)
        retry_state = {"type": "SCHEDULED", "name": "AwaitingRetry"}
        api.post(f"/flow_runs/{invalid['id']}/set_state", state=retry_state, force=True)
        assert api.wait_for_run(invalid["id"])["name"] == "clinic: unchanged"

        run_command("promote", spec, "--version", second_id, LOGITFLOW_HOME=home)
        wait_until(
            lambda: all(
                "Do not use" not in each["data"] for each in api.find_artifacts("clinic-report")
            )
        )
        assert [
            url for url in requested_urls if not url.startswith((ui_url, "data:", "blob:"))
        ] == []

        wait_until(lambda: len(read_notifications(site)) >= 3)
        notifications = read_notifications(site)
        assert sorted(each["subject"] for each in notifications) == [
            "logitflow.version.held: clinic",
            *["prefect.flow-run.Failed: clinic: failed"] * 2,
        ]
        for text in ("The export shrank", "404", "line 2, outcome"):
            assert text in str(notifications)
        assert "Jane Roe" not in str(notifications)
        assert find_database_files_containing(home, "Jane Roe") == []
        assert find_database_files_containing(home, "hunter2") == []
        event_query = "select event from events where payload ->> 'by_hand' order by occurred"
        wait_until(lambda: len(query_database(home, event_query)) >= 3)
        assert query_database(home, event_query) == [
            (f"logitflow.version.{name}",) for name in ("promoted", "rolled-back", "promoted")
        ]
        assert (
            query_database(home, "select message from log where message like '%Traceback%'") == []
        )

        tomorrow = (datetime.now(UTC) + timedelta(1)).isoformat()
        scheduled_body = {
            "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": tomorrow}}
        }

        def create_run(_):
            return api.client.post(
                f"/deployments/{deployment['id']}/create_flow_run", json=scheduled_body
            )

        with ThreadPoolExecutor(3) as pool:
            assert {response.status_code for response in pool.map(create_run, range(100))} == {201}
