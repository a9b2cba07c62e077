from types import SimpleNamespace

import pytest

from logitflow.evaluation.metrics import Interval
from logitflow.report.advice import Advice, AdviceId, format_advice


@pytest.mark.parametrize("advice_id", AdviceId)
def test_advice_is_a_warning_unless_it_recommends_use(advice_id):
    period = SimpleNamespace(name="2024-03", auc=Interval(0.6, 0.55, 0.65))
    evaluation = SimpleNamespace(
        model=SimpleNamespace(spec=SimpleNamespace(is_additive=False, columns={})),
        data=SimpleNamespace(row_accounting=SimpleNamespace(row_count=300)),
        forward=SimpleNamespace(unit="month", periods=[period]),
        subgroups=[],
        sample_size=SimpleNamespace(required_row_count=1200),
    )
    advice = Advice(advice_id, ["pulse"])
    recommends_use = format_advice(advice, evaluation).startswith("Validation supports decisions")
    assert advice.is_warning != recommends_use
