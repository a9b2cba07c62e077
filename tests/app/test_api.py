import gzip
import http.client
import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import numpy as np
import pandas as pd
import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate
from services import AppProcess
from support import (
    COLIC,
    invoke_command,
    make_clinic_frame,
    run_command,
    train_in_process,
    wait_until,
    write_dataset,
)

import logitflow
from logitflow.schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_ROW_COUNT

pytestmark = pytest.mark.integration

PREDICT_PATH = "/api/horse-colic/predict"
CASES = [
    {"pulse": 88, "pain": "depressed"},
    {"Pulse": "120 bpm", "total_protein": 65, "abdomen": None},
    {"pulse": 880},
    {"plse": 60},
    "pulse",
    {},
    {"packed_cell_volume": 37.5, "age": 9},
]


@pytest.fixture(scope="module")
def app(colic_store, tmp_path_factory):
    with AppProcess(tmp_path_factory.mktemp("home"), "--store", colic_store) as running_app:
        yield running_app


@pytest.fixture
def two_versions(tmp_path, store):
    """The ids of two versions. The second is live, and the first can be promoted."""
    ids = [
        train_in_process(write_dataset(tmp_path, make_clinic_frame(900)[:row_count]), store).version
        for row_count in (700, 900)
    ]
    assert logitflow.load("clinic", store).version == ids[1]
    return ids


def test_valid_cases_equal_single_case_predictions_and_invalid_cases_get_notes(app, colic_store):
    model = logitflow.load("horse-colic", colic_store)
    result = app.predict("horse-colic", *CASES)
    assert result["version"] == model.version
    for index in (0, 1, 6):
        [expected] = model.predict(CASES[index]).to_dict("records")
        actual = result["predictions"][index]
        assert [actual[name] for name in ("probability", "low", "high")] == pytest.approx(
            [expected[name] for name in ("probability_lived", "low", "high")]
        )
        assert (actual["band"], "; ".join(actual["notes"])) == (expected["band"], expected["notes"])
        assert all(reason["reading"] in expected["reasons"] for reason in actual["reasons"])
    for actual, expected_text in zip(
        result["predictions"][2:6],
        ["880 is outside 20–250", 'did you mean "pulse"', "a case is an object", "no values"],
        strict=True,
    ):
        assert actual["probability"] is None and expected_text in actual["notes"][0]


def test_flags_name_the_code_and_feature_of_the_note_at_the_same_index(app):
    cases = [
        {"pulse": 880, "pain": "sever"},
        {"rectal_temperature": 38, "pulse": 249},
        {"plse": 60},
        {},
    ]
    invalid, out_of_range, unreadable, empty = app.predict("horse-colic", *cases)["predictions"]
    assert unreadable["flags"] == [{"code": "unreadable_row", "feature": None}]
    assert empty["flags"] == [{"code": "empty_row", "feature": None}]
    assert {(flag["code"], flag["feature"]) for flag in invalid["flags"]} == {
        ("invalid_value", "pulse"),
        ("invalid_value", "pain"),
    }
    for flag, note in zip(invalid["flags"], invalid["notes"], strict=True):
        assert f": {flag['feature']}: " in note
    index = out_of_range["flags"].index({"code": "out_of_range", "feature": "pulse"})
    assert out_of_range["notes"][index].startswith("pulse is outside the training range")
    assert out_of_range["flags"][index + 1 :] == [{"code": "absent_imputed", "feature": None}]


def test_duplicate_json_key_is_rejected(app):
    send = partial(app.client.post, PREDICT_PATH)
    response = send(
        content='{"cases": [{"pulse": 118, "pulse": 50}, {"pulse": "1:0"}, {"pulse": 50}]}'
    )
    duplicate, _, valid = response.json()["predictions"]
    assert duplicate["notes"] == ['not scored: "pulse" has more than one value']
    assert valid["probability"] is not None
    assert send(content='{"cases": [], "cases": [{"pulse": 50}]}').status_code == 422


def test_upload_that_is_too_large_after_decompression_is_rejected(app):
    content = gzip.compress(b"pulse\n" + b"1\n" * 31_000_000, 1)
    assert app.client.post("/api/horse-colic/scores", content=content).status_code == 413


def test_parsing_of_one_case_is_independent_of_other_cases(app):
    for case in ({"reflux_ph": "7,000"}, {"reflux_ph": "7.000"}, {"reflux_ph": "50%"}):
        notes = [
            app.predict("horse-colic", case, {"reflux_ph": other_value})["predictions"][0]["notes"]
            for other_value in (None, "0,5", "3.5")
        ]
        assert notes[0] == notes[1] == notes[2]


def test_concurrent_requests_equal_sequential_requests(app):
    rng = np.random.default_rng(0)
    pulse_values = [88, 61.5, 70.125, 880, "38,5", None, True, 1e300, 10**30]
    pain_values = ["mild", 2, 3.0, "sever", None]
    requests = [
        [
            {"pulse": pulse_values[rng.integers(9)], "pain": pain_values[rng.integers(5)]}
            | {"reflux_ph": [1.234, 2, 7.5, "7,000"][rng.integers(4)]}
            for _ in range(rng.integers(4))
        ]
        for _ in range(300)
    ]

    def predict_rounded(cases):
        text = json.dumps(app.predict("horse-colic", *cases))
        return json.loads(text, parse_float=lambda digits: round(float(digits), 9))

    with ThreadPoolExecutor(16) as executor:
        assert list(executor.map(predict_rounded, requests)) == list(map(predict_rounded, requests))


def test_openapi_document_is_valid_and_describes_requests_and_responses(app):
    schema = app.client.get("/api/horse-colic/openapi.json").json()
    validate(schema)

    def matches_schema(name, content):
        return OAS31Validator(schema | {"$ref": f"#/components/schemas/{name}"}).is_valid(content)

    assert matches_schema("Predictions", app.predict("horse-colic", *CASES))
    assert matches_schema("Cases", {"cases": [CASES[0], {"pulse": None, "total_protein": 65}]})
    assert not matches_schema("Cases", {"cases": [{"pulse": 880}]})
    assert not matches_schema("Cases", {"cases": [{"pain": "sever"}]})


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_scored_file_equals_predict_output(app, colic_store, tmp_path, suffix):
    input_path, output_path = tmp_path / f"cases{suffix}", tmp_path / f"scores{suffix}"
    frame = pd.read_csv(COLIC).assign(remark="=1+1")
    frame.loc[3, "pulse"] = 880
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(input_path, index=False)
    invoke_command(
        "predict", "--store", colic_store, "--input", input_path, "--output", output_path
    )
    response = app.client.post("/api/horse-colic/scores", content=input_path.read_bytes())
    read_table = pd.read_csv if suffix == ".csv" else partial(pd.read_excel, engine="openpyxl")
    actual = read_table(io.BytesIO(response.content))
    assert actual.equals(read_table(output_path))
    assert int(response.headers["Logitflow-Unscored"]) == actual["band"].isna().sum() > 0


def test_semicolon_separated_file_returns_workbook(app):
    content = pd.read_csv(COLIC).assign(pulse=249).to_csv(sep=";", decimal=",", index=False)
    response = app.client.post("/api/horse-colic/scores", content=content)
    assert len(pd.read_excel(io.BytesIO(response.content), engine="openpyxl")) == 300
    assert response.headers["Logitflow-Outside"] == "300"


@pytest.mark.parametrize(
    ("path", "body", "status_code", "expected_text"),
    [
        (PREDICT_PATH, b'{"cases": [', 400, "not JSON"),
        (PREDICT_PATH, b"[" * 100_000, 400, "not JSON"),
        ("/api/horse-colic/openapi.json", b"", 405, "Not Allowed"),
        (PREDICT_PATH, b'{"pulse": 88}', 422, '"cases"'),
        (PREDICT_PATH, b'{"cases": [%s{}]}' % (b"{}," * MAX_REQUEST_ROW_COUNT), 413, "100,000"),
        ("/api/horse-collic/predict", b"", 404, 'did you mean "horse-colic"'),
        ("/api/horse-colic/scores", b"pulse,colour\n1,2\n", 422, "19 columns not found"),
        ("/api/horse-colic/scores", b"%PDF-1.7", 422, "is a PDF"),
    ],
    ids=range(8),
)
def test_invalid_request_returns_status_and_cause(app, path, body, status_code, expected_text):
    response = app.client.post(path, content=body)
    assert response.status_code == status_code and expected_text in response.json()["error"]


def test_oversized_request_returns_413_with_or_without_content_length(app):
    connection = http.client.HTTPConnection(app.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {app.token}", "Content-Length": MAX_REQUEST_BYTES + 1}
    connection.request("POST", PREDICT_PATH, headers=headers)
    assert connection.getresponse().status == 413
    chunks = (b" " * 2**20 for _ in range(MAX_REQUEST_BYTES // 2**20 + 1))
    assert app.client.post(PREDICT_PATH, content=chunks).status_code == 413


def test_only_health_check_is_public(app, colic_store):
    version = logitflow.load("horse-colic", colic_store).version
    with httpx.Client(base_url=app.url) as anonymous_client:
        assert anonymous_client.get("/health").json() == {"status": "ok"}
        for path in (
            "/",
            "/datasets/horse-colic",
            f"/datasets/horse-colic/versions/{version}",
            f"/api/horse-colic/openapi.json?token={app.token}",
            "/api/absent/openapi.json",
        ):
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                response = anonymous_client.get(path, headers=headers)
                assert response.status_code == 401 and "colic" not in response.text
        assert anonymous_client.post(PREDICT_PATH, json={"cases": []}).status_code == 401


def test_session_cookie_omits_token_and_rejects_modification(app):
    with httpx.Client(base_url=app.url) as browser:
        assert browser.post("/", data={"token": "wrong"}).status_code == 401
        response = browser.post("/datasets/horse-colic", data={"token": app.token})
        assert response.next_request.url.path == "/datasets/horse-colic"
        cookie = response.headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie and app.token not in cookie
        assert browser.post(PREDICT_PATH, json={"cases": []}).status_code == 200
        for origin in ("http://127.0.0.1:9", "null"):
            response = browser.post(PREDICT_PATH, json={"cases": []}, headers={"Origin": origin})
            assert response.status_code == 403
    modified_cookie = cookie.partition(";")[0].replace("=", "=9")
    assert httpx.get(
        f"{app.url}/datasets/horse-colic", headers={"Cookie": modified_cookie}
    ).is_error


def test_startup_fails_with_prefect_password_or_without_model(tmp_path, colic_store):
    (tmp_path / "password").write_text("logitflow:sesame\n")
    environment = {"LOGITFLOW_HOME": tmp_path, "LOGITFLOW_APP_TOKEN": "sesame"}
    result = run_command("app", "--port", 0, "--store", colic_store, **environment)
    assert result.returncode == 2 and "Prefect's password" in result.stderr
    result = run_command("app", "--port", 0, LOGITFLOW_HOME=tmp_path)
    assert result.returncode == 2 and "logitflow train" in result.stderr
    for name in ("app-token", "admin-token"):
        assert (tmp_path / name).stat().st_mode & 0o077 == 0


def test_no_request_fails_during_rollback_and_promotion(tmp_path, store, two_versions):
    case = {"weight": 91.7, "pulse": 66}
    stop_event = threading.Event()
    expected = {
        version: logitflow.load("clinic", store, version).predict(case).iloc[0, 0]
        for version in two_versions
    }

    def send_requests():
        results = []
        while not stop_event.is_set():
            results.append(app.predict("clinic", case))
        return results

    with AppProcess(tmp_path / "home") as app, ThreadPoolExecutor(16) as executor:
        futures = [executor.submit(send_requests) for _ in range(16)]
        try:
            invoke_command("rollback", "clinic")
            wait_until(lambda: app.predict("clinic")["version"] == two_versions[0])
            invoke_command("promote", "clinic", "--version", two_versions[1])
            wait_until(lambda: app.predict("clinic")["version"] == two_versions[1])
        finally:
            stop_event.set()
        results = [result for future in futures for result in future.result()]
    assert {result["version"] for result in results} == set(two_versions)
    for result in results:
        assert result["predictions"][0]["probability"] == pytest.approx(expected[result["version"]])
    assert "91.7" not in app.log


def test_last_loaded_model_is_served_while_store_is_corrupt(tmp_path, store, two_versions):
    def get_health_status():
        return app.client.get("/health").json()["status"]

    shutil.copytree(store, tmp_path / "backup")
    with AppProcess(tmp_path / "home", "clinic.toml") as app:
        (store / "clinic/versions" / two_versions[0] / "model.json").unlink()
        (store / "clinic/live").write_text(two_versions[0])
        wait_until(lambda: get_health_status() == "degraded")
        shutil.rmtree(store)
        assert app.predict("clinic", {"pulse": 70})["version"] == two_versions[1]
        assert "may no longer be the live version" in app.client.get("/datasets/clinic").text
        (tmp_path / "backup").rename(store)
        wait_until(lambda: get_health_status() == "ok")
    assert "model.json is corrupt" in app.log


@pytest.mark.parametrize("path", ["/", "/health", PREDICT_PATH])
def test_405_names_the_allowed_methods(app, path):
    response = app.client.delete(path)
    allowed_methods = {"POST"} if path == PREDICT_PATH else {"GET", "HEAD"}
    assert (response.status_code, set(response.headers["Allow"].split(", "))) == (
        405,
        allowed_methods,
    )


@pytest.mark.parametrize(("method", "path"), [("GET", "/"), ("POST", "/"), ("POST", PREDICT_PATH)])
def test_401_has_a_challenge(app, method, path):
    response = httpx.request(method, app.url + path)
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
