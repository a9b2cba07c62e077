"""The numbers in the gate's messages."""

import pytest

from logitflow.gate.checks.result import format_loss_difference


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.0123, "+0.012"), (-0.0004, "-0.0004"), (0.00003, "+0.00003"), (-1e-9, "+0.000")],
)
def test_loss_difference_is_never_a_negative_zero(value, expected):
    assert format_loss_difference(value) == expected
