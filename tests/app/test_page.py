"""The dashboard in a browser. The tests share one app, and each changes only its own dataset."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pandas as pd
import pytest
import trustme
from playwright.sync_api import expect
from services import AppProcess, open_browser_page
from stores import append_daily_checks, copy_versions
from support import (
    COLIC,
    ROOT,
    make_clinic_frame,
    skip_unless_in_ci,
    train_in_process,
    wait_until,
    write_dataset,
)

import logitflow
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;"
LONG_NAME = "post-operative-complications-in-elective-surgery"
POLL_SCRIPT = "dispatchEvent(new Event('online'))"  # instead of waiting for the page's timer


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory, colic_store, clinic_model):
    directory = tmp_path_factory.mktemp("dashboard")
    store = shutil.copytree(colic_store, directory / "artifacts")
    statuses = "promoted", "promoted", "held", "waiting"
    for name in (LONG_NAME, "proxied"):
        append_daily_checks(copy_versions(store, name, [clinic_model.stored] * 4, statuses), 30, 3)

    quoted_markup = json.dumps(MARKUP)
    spec = f"""description = {quoted_markup}
caveats = [{quoted_markup}]
[target]
column = "outcome"
event = [{quoted_markup}]
non_event = ["well"]
[columns]
__proto__ = {{ unit = {quoted_markup}, label = "Body weight" }}
{quoted_markup} = {{ kind = "category", levels = ["north", {quoted_markup}, "null"] }}
"""
    frame = make_clinic_frame(700).replace({"ill": MARKUP, "south": MARKUP, "east": "null"})
    frame.loc[frame["pulse"] < 72, "ward"] = MARKUP
    frame = frame.rename(columns={"weight": "__proto__", "ward": MARKUP})
    train_in_process(write_dataset(directory, frame, spec=spec), directory)
    copy_versions(store, "clinic", [VersionStore(directory, "clinic").get_version()] * 2)
    return store


@pytest.fixture(scope="module")
def app(shared_store):
    with AppProcess(shared_store.parent / "home", "--store", shared_store) as running_app:
        yield running_app


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with open_browser_page() as page:
        yield page.context.browser


@pytest.fixture
def page(browser):
    """A page that must raise no script error, and request nothing but the app."""
    with browser.new_context(ignore_https_errors=True) as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors and all(re.match(r"(blob:)?https?://127\.0\.0\.1:", url) for url in urls)


def check_layout(page, screenshot_name):
    """Assert that nothing overflows the viewport, and save a screenshot if SCREENSHOTS is set."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), screenshot_name
    if "SCREENSHOTS" in os.environ:
        page.screenshot(path=f"{os.environ['SCREENSHOTS']}/{screenshot_name}.png", full_page=True)


def assert_shows_prediction(page, prediction):
    probability, low, high, band = prediction.iloc[0, :4]
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#band")).to_have_text(band)
    text = " ".join(page.locator("#probability, #interval").all_text_contents())
    assert text in (f"{probability:.{n}%} {low:.{n}%} to {high:.{n}%}" for n in (0, 1))
    assert "; ".join(page.locator("#notes li").all_text_contents()) == prediction["notes"][0]
    reasons = []
    for direction in ("for", "against"):
        labels = page.locator(f".{direction} .step-label").all_text_contents()
        if labels:
            reasons.append(f"{direction}: {', '.join(labels)}")
    for expected in re.split(r"(?:^|; )(?:for|against): |, ", prediction["reasons"][0])[1:]:
        assert expected in "; ".join(reasons)


def drop_files(page, contents_by_name):
    script = """contents => {
        const dataTransfer = new DataTransfer();
        for (const [name, content] of contents) dataTransfer.items.add(new File([content], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, list(map(list, contents_by_name.items())))


def test_form_result_equals_predict_result(app, page, shared_store):
    model = logitflow.load("horse-colic", shared_store)
    page.set_viewport_size({"width": 390, "height": 800})
    app.open(page, "/datasets/horse-colic")
    expect(page.locator("#introduction")).to_contain_text("from one hospital")
    expect(page.locator("#version")).to_have_text(model.version)
    expect(page.locator(".field > label").first).to_have_text(next(iter(model.model.importance)))

    page.locator("summary").press("Enter")
    pulse = page.get_by_label("pulse", exact=True)
    pulse_error = page.locator(".field", has=pulse).locator(".error")
    pulse.fill("880")
    expect(page.locator("[aria-invalid=true]")).to_have_count(1)
    expect(page.locator("#failure")).to_contain_text("880 is outside 20–250 bpm")
    expect(pulse_error).to_contain_text("880 is outside 20–250 bpm")
    check_layout(page, "invalid")
    pulse.fill("249")
    expect(pulse_error).to_contain_text("pulse is outside the training range")
    expect(page.locator("[aria-invalid=true]")).to_have_count(0)
    pulse.fill("88")
    page.get_by_label("pain").press_sequentially("dep")
    page.get_by_label("rectal_temperature", exact=True).fill("38,5")
    page.get_by_label("total_protein", exact=True).press("Tab")
    page.keyboard.press("Space")
    case = {"pulse": 88, "pain": "depressed", "rectal_temperature": 38.5, "total_protein": None}
    assert_shows_prediction(page, model.predict(case))
    expect(page.locator("#probability")).to_be_in_viewport()
    expect(page.locator(".effect", has_text="88 bpm").locator(".case circle")).to_have_count(1)
    check_layout(page, "scored")

    page.get_by_role("link", name="Its report").click()
    expect(page.locator("#status")).to_contain_text("Live")
    page.go_back()
    expect(pulse).to_have_value("88")
    assert_shows_prediction(page, model.predict(case))
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#estimate")).to_contain_text("Enter a value", use_inner_text=True)


def test_form_recovers_from_a_network_cut(app, page):
    app.open(page, "/datasets/horse-colic")
    page.context.set_offline(True)
    page.get_by_label("pulse", exact=True).fill("88")
    expect(page.locator("#failure")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(page.locator("#probability")).to_be_visible()


def test_each_dropped_file_has_its_own_result(app, page, shared_store):
    app.open(page, "/datasets/horse-colic")
    content = COLIC.read_text()
    files = {
        "<img>.csv": "pulse,pain\n88,mild\n",
        "header.csv": content.partition("\n")[0],
        "ragged.csv": content + "1,2\n",
    }
    with page.expect_download() as download:
        drop_files(page, files)
    expected = logitflow.load("horse-colic", shared_store).predict(COLIC).iloc[:, 0]
    *actual, ragged = pd.read_csv(download.value.path())["probability_lived"]
    assert actual == pytest.approx(expected.tolist(), nan_ok=True) and pd.isna(ragged)
    results = page.locator("#file-status > *")
    expect(results).to_contain_text(list(files))
    expect(results).to_contain_text(["not found", "no rows", f"{expected.count()} of 301 rows"])
    with page.expect_download():
        page.locator("#file").set_input_files(COLIC)
    expect(results).to_have_count(4)


def test_markup_is_escaped_and_open_page_follows_live_version(app, page, shared_store):
    store, case = VersionStore(shared_store, "clinic"), {"__proto__": 99, MARKUP: MARKUP}
    page.set_viewport_size({"width": 390, "height": 800})
    app.open(page, "/datasets/clinic")
    page.get_by_label("Body weight", exact=True).fill("99")
    page.get_by_label(MARKUP, exact=True).select_option(label=MARKUP)
    prediction = logitflow.load("clinic", shared_store).predict(case)
    assert_shows_prediction(page, prediction)
    expect(page.locator("#waterfall")).to_contain_text(f"{MARKUP} = {MARKUP}")
    expect(page.locator("#introduction h2")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    check_layout(page, "markup")

    old_id, new_id = store.list_ids()
    store.roll_back(note=MARKUP)
    wait_until(lambda: app.predict("clinic")["version"] == old_id)
    page.evaluate(POLL_SCRIPT)
    expect(page.locator("#version")).to_have_text(old_id)
    expect(page.locator("#dataset-bar")).to_contain_text("pinned")
    assert_shows_prediction(page, prediction)
    page.get_by_label("Body weight", exact=True).fill("990")
    expect(page.locator("#notes")).to_contain_text("Body weight is outside the training range")

    page.goto(f"{app.url}/datasets/clinic/compare?old={old_id}&new={new_id}")
    expect(page.locator(".effect-row", has_text=MARKUP)).to_have_count(1)
    assert page.locator("img").count() == 0
    check_layout(page, "markup-comparison")


@pytest.mark.parametrize(("width", "color_scheme"), [(390, "dark"), (1280, "light")])
def test_every_page_fits_the_viewport(app, page, width, color_scheme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=color_scheme)
    app.open(page, is_admin=True)
    check_layout(page, f"overview-{width}")
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", background)[0]) < 128) == (color_scheme == "dark")
    page.get_by_role("article", name=LONG_NAME).get_by_role("link", name="Review").first.click()
    for name in ("Compare with live", "Versions", "Monitoring", "Actions", "Roll back…", "Score"):
        page.wait_for_load_state()
        check_layout(page, f"before-{name}-{width}")
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).press("Enter")


@contextmanager
def run_nginx(directory, upstream_url):
    """Run the configuration in docs/app.md on loopback, under /risk/, and yield its URL."""
    if not (nginx := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        skip_unless_in_ci("nginx is not on the PATH")
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "risk.pem")
    [server] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/app.md").read_text(), re.DOTALL)
    with socket.socket() as reservation:  # it does not listen, so nginx can share its port
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        host, port = reservation.getsockname()
        for old, new in {
            "listen 443": f"listen {host}:{port}",
            "/etc/ssl/risk.pem": f"{directory}/risk.pem",
            "/etc/ssl/risk.key": f"{directory}/risk.pem",
            "location / ": "location /risk/ ",
            "http://127.0.0.1:4300": upstream_url,
        }.items():
            assert old in server
            server = server.replace(old, new)
        modules = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        paths = "".join(f"{name}_temp_path {name};" for name in modules)
        (directory / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log off; {paths}\n{server} }}"
        )

        def is_listening():
            assert process.poll() is None
            with suppress(OSError), socket.create_connection((host, port)):
                return True

        command = [nginx, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(is_listening)
                yield f"https://{host}:{port}/risk"
            finally:
                process.terminate()


def test_dashboard_works_behind_a_tls_proxy_under_a_prefix(app, page, shared_store, tmp_path):
    store, responses = VersionStore(shared_store, "proxied"), []
    waiting_id = store.list_ids()[-1]
    page.on("response", lambda response: responses.append((response.url, response.status)))
    with run_nginx(tmp_path, app.url) as url:
        app.open(page, url=url)
        [cookie] = page.context.cookies()
        assert cookie["secure"] and cookie["httpOnly"]
        page.get_by_role("navigation", name="proxied").get_by_role("link", name="Score").click()
        page.get_by_label("pulse", exact=True).fill("88")
        expect(page.locator("#probability")).to_be_visible()
        with page.expect_download():
            drop_files(page, {"cases.csv": make_clinic_frame(5).to_csv(index=False)})
        page.get_by_role("link", name="Its report").click()
        page.get_by_role("link", name="Back to the dashboard").click()
        page.get_by_role("link", name="Actions").click()
        page.get_by_role("link", name="Approve…").click()
        page.get_by_label("Admin token").fill(app.admin_token)
        page.keyboard.press("Enter")
        page.get_by_label("Note").fill("Checked the March export")
        page.get_by_label("Your name").press("Enter")
        expect(page.get_by_role("status")).to_contain_text(f"{waiting_id} is live")
        entry = store.read_history()[-1]
        assert (entry.version, entry.note) == (waiting_id, "Checked the March export")

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Access token")).to_be_visible()
        assert page.url == f"{url}/" and not page.context.cookies()
        assert page.evaluate("sessionStorage.length") == 0
    for response_url, status_code in responses:
        assert response_url.startswith((f"{url}/", "blob:")) and status_code in (200, 303, 401)
