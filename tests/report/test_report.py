import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy.special import expit
from services import open_browser_page
from support import (
    CLINIC_SPEC,
    invoke_command,
    make_clinic_frame,
    make_dated_frame,
    make_numeric_spec,
    read_published_json,
    train_in_process,
    write_dataset,
)

from logitflow.report.current_status import StatusCode, VersionStatus, insert_status_into_html
from logitflow.report.plots.figure import FIGURE_WIDTH, FONT_SIZE

# Returns each plot's labels that leave it or overlap another, as the browser lays them out.
FIND_LABEL_FAULTS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")]
        .map(text => [text.textContent, text.getBoundingClientRect()]);
    const overlaps = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    return labels.filter(([_, box]) =>
        box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1
        || labels.some(([_, other]) => other !== box && overlaps(box, other))
    ).map(([text]) => svg.ariaLabel + ": " + text);
})"""


def train_with_report(dataset, store, **options):
    result = train_in_process(dataset, store, report=True, **options)
    return result, (Path(result.path) / "report.md").read_text()


class ReportParser(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts, self.plot_count = set(), [], 0
        self.feed((Path(result.path) / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        if not dict(attributes).get("href", "").startswith("#section-"):
            self.tags.add(tag)
        self.plot_count += tag == "svg"

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.integration
def test_colic_report_states_its_metrics_and_covers_the_case_study(store):
    result, text = train_with_report("horse-colic", store)
    overview, models = text.partition("\n## ")[0], read_published_json(result)["models"]
    assert f"is wrong {models['newton/additive']['error']['mean']:.0%} of the time" in overview
    for phrase in ("within the noise", "It tells “lived” from", "Guelph", "from one hospital"):
        assert phrase in overview
    assert overview.index("newton/additive") < overview.index("four optimizers")
    served, performance = models["newton/additive"], read_published_json(result)["performance"]
    for label, value in {
        "Gini": 2 * served["auc"]["mean"] - 1,
        "KS": performance["ranking"]["ks"]["value"],
        "Average precision": performance["ranking"]["average_precision"]["value"],
        "Log loss": served["log_loss"]["mean"],
    }.items():
        assert f"| {label} | {value:.2f} |" in overview
    optimizers = text.partition("## The optimizers")[2]
    for method, metrics in models.items():
        assert re.search(
            rf"{method}.* {metrics['auc']['mean']:.3f} ± {metrics['auc']['sd']:.3f}", optimizers
        )
    for phrase in (
        "Nearly constant: age",
        "The error on each split",
        "oscillates above its start at 0.001",
        "Zero or mean imputation",
        "0.667 (cost ratio)",
        "examine further",
        "Riley's criteria",
        "from one hospital",
        "owner's decision",
        "converted from g/L, in 79 values",
        "varies least between splits",
        "credible intervals",
    ):
        assert phrase in text
    links = re.findall(r"\]\((plots/.*)\)", text)
    assert sorted(links) == sorted(f"plots/{p.name}" for p in Path(result.path, "plots").iterdir())
    assert ReportParser(result).plot_count == len(links)
    assert "<!-- class" not in text


@pytest.mark.integration
def test_later_report_lists_changes_and_warns_if_held(tmp_path, store):
    frame = make_clinic_frame(500)
    first = train_in_process(write_dataset(tmp_path, frame[:300]), store)
    _, text = train_with_report(write_dataset(tmp_path, frame), store)
    assert f"## What changed since {first.version}" in text
    assert "| Cases | 300 | 500 |" in text
    assert re.search(r"[1-9]\d* of today's 500 cases .* change band", text)
    assert "plots/versions.png" in text
    held, text = train_with_report(write_dataset(tmp_path, frame[:200]), store)
    assert f"it was **held**. {held.reason[:20]}" in text and not re.search(r"\bserved", text)
    html = Path(held.path, "report.html").read_text()
    assert '<blockquote class="status warning">' in html
    html = insert_status_into_html(html, VersionStatus(held.version, StatusCode.LIVE, "", True))
    assert "<strong>Live.</strong>" in html and "<strong>Verdict.</strong>" in html
    assert "<strong>held</strong>" not in html


@pytest.mark.integration
def test_linear_model_of_nonlinear_logit_is_reported_as_miscalibrated(tmp_path, store):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    frame = pd.DataFrame({"x": x, "y": 1 * (rng.random(4000) < expit(0.8 * x**2 + x - 2))})
    result, text = train_with_report(
        write_dataset(tmp_path, frame, "penalty = 1", make_numeric_spec(frame)), store, epochs=1
    )
    assert '<p class="verdict warning">' in Path(result.path, "report.html").read_text()
    assert (
        "Validation supports only ranking cases" in text
        and "probabilities are miscalibrated: where it predicts" in text
    )
    _, text = train_with_report(
        write_dataset(tmp_path, frame, spec=make_numeric_spec(frame)), store, epochs=1
    )
    assert (
        "Validation supports decisions" in text
        and "probabilities match the observed event rates" in text
    )


@pytest.mark.integration
def test_inferred_bands_keep_most_rare_events_out_of_the_unlikely_band(tmp_path, store):
    frame = make_clinic_frame(4000, intercept=-3.6)
    _, text = train_with_report(write_dataset(tmp_path, frame), store, epochs=5)
    assert re.search(r"fall in the band “unlikely”. For this .* bands = \\\[0\.0", text)
    frame.to_csv("rare.csv", index=False)
    invoke_command("init", "rare.csv", "--target", "outcome", "--event", "ill")
    metrics = read_published_json(train_in_process("rare.toml", store, epochs=5))
    assert metrics["performance"]["bands"][0]["events"] < 0.2 * metrics["events"]


@pytest.mark.integration
@pytest.mark.parametrize("dataset", ["horse-colic", "cases.toml"])
def test_page_fits_a_phone_and_a_laptop_and_cuts_no_label(dataset, store):
    if dataset == "cases.toml":
        make_long_name_frame().to_csv("cases.csv", index=False)
        invoke_command("init", "cases.csv", "--target", "outcome", "--event", "true")
    result, text = train_with_report(dataset, store, epochs=20)
    with open_browser_page(viewport={"width": 390, "height": 800}) as page:
        page.goto(Path(result.path, "report.html").as_uri())
        page.evaluate(
            "document.querySelectorAll('details').forEach(element => element.open = true)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("svg").first.bounding_box()["width"] / FIGURE_WIDTH * FONT_SIZE > 9
        assert page.evaluate(FIND_LABEL_FAULTS) == []
        assert "…" not in "".join(page.locator("svg").all_text_contents())
        assert page.locator("nav a").all_text_contents() == re.findall("^## (.*)", text, re.M)
        page.get_by_role("link", name="Training data").click()
        expect(page.get_by_role("heading", name="Training data")).to_be_in_viewport()

        page.set_viewport_size({"width": 1280, "height": 800})
        page.evaluate("scrollTo(0, 0)")
        for element in page.locator(".verdict, .tiles, header figure").all():
            expect(element).to_be_in_viewport(ratio=1)
        assert page.locator("header figure").count() == 2
        label = page.locator("svg text").first
        light_color = label.evaluate("element => getComputedStyle(element).fill")
        page.emulate_media(color_scheme="dark")
        expect(label).not_to_have_css("fill", light_color)
        page.emulate_media(media="print")
        expect(label).to_have_css("fill", light_color)


@pytest.mark.integration
def test_unused_and_duplicate_features_are_reported_by_name(tmp_path, store):
    frame = make_clinic_frame(300).assign(marker=None, ward="east")
    frame = frame.assign(pulse=frame["weight"] * 2, grade=["high"] + ["low"] * 299)
    result, text = train_with_report(write_dataset(tmp_path, frame), store, optimizer="sga")
    for warning in (
        "without a coefficient: marker",
        "without a coefficient: ward",
        "unused there: grade",
        "weight and pulse hold the same",
    ):
        assert warning in text
    coefficients = read_published_json(result, "weights.json")["models"]["sga/standardised"][
        "weights"
    ]
    assert coefficients["marker"] == coefficients["ward = east"] == 0
    assert coefficients["weight"] == pytest.approx(coefficients["pulse"])


@pytest.mark.integration
def test_user_text_is_escaped(tmp_path, store):
    names = ["a|b", "<b>", "$x$ $\\oops{$", "../x", "=1+1", "*_[x](y)`&amp;"]
    frame = make_clinic_frame(200).assign(more=np.resize(names, 200))
    frame.loc[:, "outcome"] = frame["outcome"].replace("ill", "<script>|")
    frame.set_axis([*names[:5], "outcome", names[5]], axis=1).to_csv("<i>.csv", index=False)
    output = invoke_command("init", "<i>.csv", "--target", "outcome", "--event", "<script>|").stdout
    result, _ = train_with_report("<i>.toml", store)
    page = ReportParser(result)
    assert not page.tags & {"b", "i", "a", "script"}
    assert all(name in page.texts and name in output for name in names)
    assert [path.name for path in store.iterdir()] == ["i"]


@pytest.mark.integration
def test_version_contains_no_row_value(tmp_path, store):
    frame = make_clinic_frame(300).assign(id=[f"ID-{n}-PRIVATE" for n in range(300)])
    frame.loc[0, "weight"], frame.loc[1, "pulse"] = 198.76543, 87654.0
    result, text = train_with_report(
        write_dataset(tmp_path, frame, 'group = "id"\nmax_bad_rows = 0.01'), store
    )
    assert "| clinic.csv | 3 | pulse | is outside 0–300 |" in text
    for path in Path(result.path).glob("*.[jm]*"):
        assert not re.search(r"198\.7654|\b87654\b|PRIVATE", path.read_text()), path


def make_long_name_frame():
    rng = np.random.default_rng(0)
    columns = {f"{'laboratory_measurement_' * 4}{n}": rng.lognormal(n, 1, 1500) for n in range(30)}
    levels = [f"{'W' * 40} {n}" for n in range(4)]
    frame = pd.DataFrame(columns).assign(kind=rng.choice(levels, 1500))
    probabilities = 0.02 * np.minimum(frame.iloc[:, 0], 8) ** 1.5 / 3
    return frame.mask(rng.random(frame.shape) < 0.05).assign(
        outcome=rng.random(1500) < probabilities
    )


@pytest.mark.integration
def test_labels_replace_column_names(tmp_path, store):
    spec = CLINIC_SPEC.replace("marker = {}", 'marker = { label = "Lactate" }')
    spec = spec.replace("ward = {", 'ward = { label = "Site",')
    dataset = write_dataset(tmp_path, make_clinic_frame(300), 'subgroups = "ward"', spec)
    result, _ = train_with_report(dataset, store, epochs=1)
    texts = ReportParser(result).texts
    assert {"Lactate", "Site", "Site: north"} <= set(texts)
    mentions = [text for text in texts if re.search(r"\b(marker|ward)\b", text)]
    assert mentions == ["Lactate [marker]", "Site [ward]"]  # in the table of features


@pytest.mark.integration
def test_overview_mentions_rows_with_immature_labels(tmp_path, store):
    settings = 'time = "admitted"\noutcome_after = "30 days"'
    frame = make_dated_frame(6, 100)
    frame.loc[590:, "outcome"] = None
    _, text = train_with_report(write_dataset(tmp_path, frame, settings), store, epochs=1)
    assert "Left out as immature" in text.partition("\n## ")[0]
