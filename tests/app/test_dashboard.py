"""The dashboard's pages, access rules and actions, in process and without a browser."""

import asyncio
import math
import re
import shutil
import threading
from datetime import UTC, datetime, timedelta
from html import unescape

import httpx
import numpy as np
import pytest
from stores import append_daily_checks, copy_versions
from support import CLINIC_SPEC, ROOT, invoke_command, make_clinic_frame, wait_until

from logitflow.app import dataset_view, run_cache
from logitflow.app.charts import build_axis, build_time_axis
from logitflow.app.credentials import Credentials
from logitflow.app.explanation import Score, build_waterfall, explain_case
from logitflow.app.models import LiveModels
from logitflow.app.server import Application
from logitflow.errors import LogitflowError
from logitflow.flows.monitor import run_monitoring_steps
from logitflow.orchestration.run_records import RunRecord, RunRecords
from logitflow.service.app import read_credentials
from logitflow.store.history import find_pin
from logitflow.store.versions import VersionStore, list_dataset_names

URL = "/datasets/clinic"
STATUSES = "promoted", "promoted", "held", "waiting"


class InProcessTransport(httpx.ASGITransport, httpx.BaseTransport):
    def handle_request(self, request):
        async def send_request():
            response = await self.handle_async_request(request)
            content = await response.aread()
            return httpx.Response(response.status_code, headers=response.headers, content=content)

        return asyncio.run(send_request())


@pytest.fixture
def clinic(store, clinic_model):
    return copy_versions(store, "clinic", [clinic_model.stored] * 4, STATUSES, advice="Use it.")


@pytest.fixture
def notifications():
    return []


@pytest.fixture
def sign_in(store, tmp_path, notifications):
    """Start a new application on the same store and sessions, and return a signed-in client."""

    def create_client(token, admin_token="admin"):
        models = LiveModels(store, [])
        models.reload_versions()
        credentials = Credentials("scoring", admin_token, tmp_path / "sessions")
        application = Application(models, credentials, lambda _, entry: notifications.append(entry))
        transport = InProcessTransport(application)
        client = httpx.Client(
            transport=transport, base_url="http://127.0.0.1", follow_redirects=True
        )
        if token:
            client.post("/", data={"token": token}).raise_for_status()
        return client

    return create_client


def read_hidden_fields(response):
    html = response.raise_for_status().text
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', html))


def confirm_action(client, action, version_id="", **fields):
    form = read_hidden_fields(client.get(f"{URL}/actions/{action}?version={version_id}"))
    return client.post("/forms/clinic/action", data=form | fields)


def crawl_pages(client):
    """Return the HTML of every page that a link leads to, and assert that none fails."""
    pages, urls = {}, [client.base_url.join("/")]
    while urls:
        url = urls.pop().copy_with(fragment=None)
        if url not in pages and not url.path.endswith(("/export", ".json")):
            response = client.get(url)
            pages[url] = response.text
            assert response.is_success or "stored without a report" in response.text, url
            links = re.findall(r'<a [^>]*href="([^"]+)"', pages[url])
            assert not any(link.startswith(("/", "http")) for link in links)
            urls += [url.join(unescape(link)) for link in links]
    return pages


def test_each_action_changes_the_store_and_notifies_prefect(clinic, sign_in, notifications):
    first_id, _, held_id, waiting_id = clinic.list_ids()
    client = sign_in("admin")
    for action, version_id, expected_id, is_pinned in [
        ("rollback", "", first_id, True),
        ("unpin", "", first_id, False),
        ("pin", "", first_id, True),
        ("promote", held_id, held_id, False),
        ("approve", waiting_id, waiting_id, False),
    ]:
        response = confirm_action(client, action, version_id, note=f"<{action}>", user="Zoë")
        history = clinic.read_history()
        assert (clinic.get_live_id(), bool(find_pin(history))) == (expected_id, is_pinned)
        assert (history[-1].user, history[-1].note) == ("Zoë (dashboard)", f"<{action}>")
        assert notifications[-1] == history[-1] and f"&lt;{action}&gt;" in response.text
        served = client.post("/api/clinic/predict", json={"cases": []})
        assert served.json()["version"] == expected_id


@pytest.mark.parametrize("action", ["rollback", "pin", "approve"])
@pytest.mark.parametrize("restores_live_version", [False, True])
def test_action_fails_if_the_state_has_changed(clinic, sign_in, action, restores_live_version):
    client, waiting_id = sign_in("admin"), clinic.list_ids()[-1]
    form = read_hidden_fields(client.get(f"{URL}/actions/{action}?version={waiting_id}"))
    clinic.promote(clinic.list_ids()[2])
    if restores_live_version:
        clinic.roll_back()
        clinic.set_pinned(False)
    history = clinic.read_history()
    assert client.post("/forms/clinic/action", data=form).status_code == 409
    assert client.get(f"{URL}/actions/{action}", params=form).status_code == 409
    assert clinic.read_history() == history


def test_state_is_checked_after_the_lock_is_acquired(clinic, sign_in, monkeypatch):
    client, lock_existing = sign_in("admin"), VersionStore.lock_existing
    form = read_hidden_fields(client.get(f"{URL}/actions/approve?version={clinic.list_ids()[3]}"))

    def pin_before_locking(self):
        monkeypatch.setattr(VersionStore, "lock_existing", lock_existing)
        clinic.set_pinned(True)
        return lock_existing(self)

    monkeypatch.setattr(VersionStore, "lock_existing", pin_before_locking)
    assert client.post("/forms/clinic/action", data=form).status_code == 409
    assert clinic.read_history()[-1].action == "pinned"


def test_action_fails_while_a_run_holds_the_lock(clinic, sign_in, monkeypatch):
    monkeypatch.setattr(dataset_view, "_LOCK_TIMEOUT_SECONDS", 0.01)
    with clinic.acquire_lock():
        response = confirm_action(sign_in("admin"), "pin")
    assert response.status_code == 409 and not find_pin(clinic.read_history())


def test_action_needs_the_admin_token_and_its_own_session(clinic, sign_in):
    admin, viewer, history = sign_in("admin"), sign_in("scoring"), clinic.read_history()
    form, path = read_hidden_fields(admin.get(f"{URL}/actions/pin")), "/forms/clinic/action"
    responses = [
        sign_in(None).post(path, data=form),
        viewer.post(path, data=form | read_hidden_fields(viewer.get("/"))),
        viewer.post(path, data=form | {"csrf": ""}, headers={"Authorization": "Bearer scoring"}),
        admin.post(path, data=form | {"csrf": ""}),
        sign_in("admin").post(path, data=form),
        admin.post(path, data=form, headers={"Origin": "null"}),
        admin.get(path, params=form),
        admin.post(path, data=form | {"revision": "²"}),
        admin.post(path, data=form | {"action": "prune"}),
        admin.post(path, data=form | {"action": "promote", "version": ""}),
    ]
    assert [r.status_code for r in responses] == [401, 403, 403, 403, 403, 403, 405, 422, 404, 404]
    assert clinic.read_history() == history


def test_session_outlasts_a_restart_but_not_sign_out_or_a_new_token(clinic, sign_in):
    client = sign_in("admin")
    headers = {"Cookie": "; ".join(map("=".join, client.cookies.items()))}
    assert sign_in(None).get("/", headers=headers).status_code == 200
    assert sign_in(None, "another").get("/", headers=headers).status_code == 401
    assert client.post("/forms/sign-out").status_code == 403
    client.post("/forms/sign-out", data=read_hidden_fields(client.get("/")))
    for each in (client, sign_in(None)):
        assert each.get("/", headers=headers).status_code == 401


@pytest.mark.parametrize("token", ["scoring", "logitflow:sesame"])
def test_admin_token_must_differ_from_the_other_secrets(monkeypatch, token):
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "logitflow:sesame")
    monkeypatch.setenv("LOGITFLOW_APP_TOKEN", "scoring")
    monkeypatch.setenv("LOGITFLOW_ADMIN_TOKEN", token)
    with pytest.raises(LogitflowError, match="LOGITFLOW_ADMIN_TOKEN"):
        read_credentials()


def test_scoring_token_shows_no_note_user_path_or_export(clinic, store, sign_in, monkeypatch):
    clinic.roll_back(note="secret note", user="secret user")
    now, parameters = datetime.now(UTC), {"store": str(store)}
    run = RunRecord("train", "FAILED", "", "secret host", now, now, parameters, {}, False, False)
    monkeypatch.setattr(run_cache, "read_run_records", lambda _: RunRecords([run]))
    (clinic.directory / "versions" / clinic.list_ids()[0] / "weights.json").unlink()
    texts = {}
    for token in ("scoring", "admin"):
        client = sign_in(token)
        wait_until(lambda: "The last training run failed" in client.get("/").text)  # noqa: B023
        paths = ["/", URL, f"{URL}/actions", f"{URL}/versions"]
        paths += [f"{URL}/versions/{i}{p}" for i in clinic.list_ids() for p in ("", "/details")]
        texts[token] = "".join(client.get(path).raise_for_status().text for path in paths)
    for secret in ("secret note", "secret user", "secret host", str(store)):
        assert secret in texts["admin"] and secret not in texts["scoring"]
    export_path = f"{URL}/versions/{clinic.list_ids()[1]}/export?format=sql"
    assert sign_in("scoring").get(export_path).status_code == 403


def test_exports_equal_those_of_the_command(clinic, sign_in, tmp_path):
    client, version_id = sign_in("admin"), clinic.list_ids()[0]
    path = f"{URL}/versions/{version_id}/export"
    for name in ("sql", "onnx"):
        invoke_command(
            "export", "clinic", "--format", name, "--version", version_id, "--output", name
        )
        assert client.get(path, params={"format": name}).content == (tmp_path / name).read_bytes()
    assert "base points" in client.get(path, params={"format": "csv"}).text
    for query in ("format=pdf", "format=sql&dialect=cobol"):
        assert client.get(f"{path}?{query}").status_code == 422


def test_reports_show_the_current_status_and_link_back(clinic, sign_in):
    clinic.roll_back()
    client, expected_codes = (
        sign_in("scoring"),
        ["live and pinned", "rolled back", "held", "waiting"],
    )
    for version_id, code in zip(clinic.list_ids(), expected_codes, strict=True):
        html = client.get(f"{URL}/versions/{version_id}").text
        assert f'data-status="{code}"' in html and f"{version_id}/details" in html


@pytest.mark.parametrize("status", ["held", "waiting"])
def test_dataset_without_a_live_version_has_every_page(store, clinic_model, sign_in, status):
    clinic = copy_versions(store, "clinic", [clinic_model.stored], [status])
    client, [version_id] = sign_in("admin"), clinic.list_ids()
    assert len(crawl_pages(client)) >= 8
    confirm_action(client, "promote", version_id)
    assert 'id="case"' in client.get(URL).text


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_every_page_of_an_earlier_format_opens(store, sign_in, name):
    source = ROOT / "tests/store" / name
    shutil.copytree(next(source.rglob("versions")).parents[1], store)
    paths = {url.path for url in crawl_pages(sign_in("admin"))}
    for dataset_name in list_dataset_names(store):
        for version_id in VersionStore(store, dataset_name).list_ids():
            assert f"/datasets/{dataset_name}/versions/{version_id}" in paths


def test_long_history_is_paginated_and_survives_a_corrupt_version(store, clinic_model, sign_in):
    clinic = copy_versions(store, "clinic", [clinic_model.stored] * 23)
    (clinic.directory / "versions" / clinic.list_ids()[0] / "metrics.json").unlink()
    client = sign_in("scoring")
    pages = [client.get(f"{URL}/versions?page={page}") for page in (1, 2, 3)]
    listed_ids = re.findall(r'scope="row"><a [^>]+>(\w+)', pages[0].text + pages[1].text)
    assert listed_ids == clinic.list_ids()[::-1]
    assert "Damaged" in pages[1].text and pages[2].status_code == 404


def test_checks_are_absent_then_manual_then_scheduled(clinic, sign_in):
    client = sign_in("scoring")

    def read_pages():
        return [client.get(path).raise_for_status().text for path in ("/", f"{URL}/monitoring")]

    assert all("Not checked yet" in html for html in read_pages())
    make_clinic_frame(200, seed=1).assign(pulse=150).to_csv("batch.csv", index=False)
    run_monitoring_steps("clinic", clinic, ["batch.csv"])
    for html in read_pages():
        assert re.search(r'>Alarm</span>\s*<span class="tag">Manual', html)
        assert "Not checked yet" not in html and 'data-status="live"' in html
    append_daily_checks(clinic, 40)
    overview, monitoring = read_pages()
    assert "No alarm" in overview and "41 checks" in monitoring and "as served" in overview
    assert re.search(r"3[01] checks", client.get(f"{URL}/monitoring?days=30").text)


def test_active_alarm_replaces_the_advice(clinic, sign_in, tmp_path):
    make_clinic_frame(200, seed=1).assign(pulse=150).to_csv("batch.csv", index=False)
    (tmp_path / "clinic.toml").write_text(
        f'sources = ["batch.csv"]\nrecent = ["batch.csv"]\n{CLINIC_SPEC}'
    )
    client, advice = sign_in("scoring"), clinic.get_version().manifest.advice
    assert advice in unescape(client.get(URL).text)
    run_monitoring_steps("clinic.toml", clinic, [])
    html = unescape(client.get(URL).text)
    assert 'data-status="live with alarm"' in html and advice not in html
    assert "A drift alarm affects predictions" in client.get("/").text


def test_overview_opens_while_prefect_hangs(clinic, store, sign_in, monkeypatch):
    release_event, next_time = threading.Event(), datetime.now(UTC) + timedelta(hours=3)
    parameters = {"store": str(store)}
    run = RunRecord("train", "SCHEDULED", "", "", next_time, None, parameters, {}, True, False)
    monkeypatch.setattr(
        run_cache, "read_run_records", lambda _: release_event.wait() and RunRecords([run])
    )
    client = sign_in("scoring")
    assert "Prefect has not answered" in client.get("/").text
    release_event.set()
    wait_until(lambda: "In 3 hours" in client.get("/").text)


def test_404_page_links_to_the_overview(clinic, sign_in):
    response = sign_in("scoring").get("/a/b/c")
    assert response.status_code == 404 and 'href="../../">Go to the overview' in response.text


def test_waterfall_multiplies_the_odds_from_the_base_rate():
    # Odds of 1:4, halved by centering, then times 6 and divided by 3, are 1:4 again.
    steps = build_waterfall(0.2, 0.2, [("b", -math.log(3)), ("c", 0), ("a", math.log(6))])
    assert [step.odds_ratio for step in steps] == ["÷2.00", "×6.00", "÷3.00"]
    assert [step.end for step in steps] == pytest.approx([1 / 9, 3 / 7, 0.2])
    steps = build_waterfall(0.5, 1 / (1 + math.exp(-2)), [("a", 0.1)] * 20)
    assert (steps[-1].label, steps[-1].log_odds) == ("12 other features", pytest.approx(1.2))


@pytest.mark.parametrize(
    "case", [{"pulse": 95}, {"weight": 400, "pulse": 60, "marker": None, "ward": "south"}]
)
def test_explanation_agrees_with_the_api(clinic_model, case):
    [record] = clinic_model.formatter.format_records(clinic_model.score([case]))
    score = explain_case(clinic_model, case).score
    assert score.steps[0].start == pytest.approx(clinic_model.model.base_rate, abs=0.002)
    assert score.steps[-1].end == pytest.approx(record["probability"])
    log_odds = {step.label: step.log_odds for step in score.steps}
    for reason in record["reasons"]:
        assert log_odds[reason["reading"]] == pytest.approx(reason["log_odds"])
    contributions = clinic_model.explain(case).iloc[0]
    for panel in score.panels:
        if case[panel.title] is not None and panel.chart:
            [marker] = panel.chart.series[-1].points
            assert (marker.x, marker.y) == pytest.approx(
                (case[panel.title], contributions[panel.title])
            )


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.17, 0.969, ["17.0%", "96.9%"]),
        (0.17, 0.8, ["17%", "80%"]),
        (1e-5, 0.6, ["<0.1%", "60.0%"]),
    ],
)
def test_interval_bounds_have_one_precision(low, high, expected):
    score = Score(0.5, low, high, "", 0.3, [], [])
    assert list(map(score.format_probability, (low, high))) == expected


def test_axes_have_a_few_distinct_ticks_at_any_scale():
    for span in np.geomspace(1, 1e9, 200):
        for axis in (build_time_axis([1.8e9, 1.8e9 + span]), build_axis(span, 1.3 * span)):
            values, labels = zip(*axis.ticks, strict=True)
            assert len(set(labels)) == len(labels) <= 6
            assert axis.low <= min(values) and max(values) <= axis.high
