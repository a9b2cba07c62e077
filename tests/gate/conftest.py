from functools import partial

import pytest

from logitflow.evaluation.cross_validation import ALL_FITS
from logitflow.flows import train as flow
from logitflow.gate import review
from logitflow.gate.decision import decide_promotion
from logitflow.store.check_results import CheckStatus
from logitflow.textbook.variants import TEXTBOOK_TRAINERS


@pytest.fixture(autouse=True)
def _skip_unserved_optimizers(monkeypatch):
    """These tests train hundreds of versions, and the gate uses only the served optimizer."""

    def train_if_served(name, experiment, fit_selection=ALL_FITS):
        is_served = name == experiment.data.spec.training.optimizer
        return TEXTBOOK_TRAINERS[name](experiment, fit_selection) if is_served else []

    for name in TEXTBOOK_TRAINERS:
        monkeypatch.setitem(flow.TRAINERS, name, partial(train_if_served, name))
    monkeypatch.setattr(flow, "SECTIONS", [])


@pytest.fixture
def decision_codes(monkeypatch):
    """The list to which each decision of the gate appends its code."""
    codes = []

    def record_decision(context):
        decision = decide_promotion(context)
        codes.append(decision.code)
        return decision

    monkeypatch.setattr(review, "decide_promotion", record_decision)
    return codes


@pytest.fixture
def assert_held():
    """A function that asserts a hold whose first failed check is `check_id`, and returns that."""

    def assert_held_by(result, check_id, *message_values):
        assert result.status == "held", result.reason
        failure = next(check for check in result.checks if check.status == CheckStatus.FAILED)
        assert (failure.check_id, failure.message) == (check_id, result.reason)
        for value in message_values:
            assert value in failure.message
        return failure

    return assert_held_by
