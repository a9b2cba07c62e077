"""A version's current status, and its insertion into reports that were stored earlier."""

import shutil
from pathlib import Path

import pytest

from logitflow.report.current_status import (
    StatusCode,
    get_version_status,
    get_version_statuses,
    insert_status_into_html,
    insert_status_into_markdown,
)
from logitflow.store.versions import VersionStore

FORMAT_2_STORE = Path(__file__).parents[1] / "store" / "format-2" / "artifacts"
FIRST_ID, HELD_ID, ROLLED_BACK_ID = "20270108T053515Z", "20270108T053532Z", "20270108T053539Z"


@pytest.fixture
def store(tmp_path):
    shutil.copytree(FORMAT_2_STORE / "clinic", tmp_path / "clinic")
    return VersionStore(tmp_path, "clinic")


def render_reports(store, status):
    version = store.get_version(FIRST_ID)
    return (
        insert_status_into_html(version.read_file("report.html").decode(), status, "<nav></nav>"),
        insert_status_into_markdown(version.read_file("report.md").decode(), status),
    )


def test_statuses_follow_the_history_and_the_alarm(store):
    def get_codes():
        return {id_: status.code for id_, status in get_version_statuses(store).items()}

    assert get_codes() == {
        FIRST_ID: StatusCode.LIVE_WITH_ALARM,
        HELD_ID: StatusCode.HELD,
        ROLLED_BACK_ID: StatusCode.ROLLED_BACK,
    }
    store.promote(HELD_ID)
    assert get_codes()[HELD_ID] is StatusCode.LIVE
    assert store.get_version(HELD_ID).manifest.reason in get_version_status(store, HELD_ID).message
    assert get_codes()[FIRST_ID] is StatusCode.REPLACED
    store.set_pinned(True)
    assert get_codes()[HELD_ID] is StatusCode.LIVE_PINNED
    assert get_version_status(store, "20990101T000000Z").code is StatusCode.UNRECORDED


def test_format_2_advice_is_shown_only_while_the_gate_decision_stands(store):
    for report in render_reports(store, get_version_status(store, FIRST_ID)):
        assert "Live, with a drift alarm." in report
        assert "Use it to support" not in report
    shutil.rmtree(store.directory / "monitor")
    for report in render_reports(store, get_version_status(store, FIRST_ID)):
        assert "Use it to support" in report


def test_note_stays_text_and_a_second_insertion_replaces_the_first(store):
    store.promote(HELD_ID, note=r"<script>\1 **x** <!-- /status -->")
    html, markdown = render_reports(store, get_version_status(store, HELD_ID))
    assert "<body><nav></nav>" in html
    assert "<script>" not in html + markdown
    assert r"\*\*x\*\*" in markdown
    status = get_version_status(store, ROLLED_BACK_ID)
    for report in (
        insert_status_into_html(html, status),
        insert_status_into_markdown(markdown, status),
    ):
        assert "Rolled back." in report
        assert "script" not in report
