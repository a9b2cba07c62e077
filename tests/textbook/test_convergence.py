import numpy as np
import pytest

from logitflow.textbook.convergence import ConvergenceStatus, LossCurve


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([9, 2, 1, 1, 1, 1], ConvergenceStatus.CONVERGES),
        ([9, 8, 7, 6, 5, 4], ConvergenceStatus.DECREASING),
        ([9, 2, 3, 2, 3, 2], ConvergenceStatus.OSCILLATES),
        ([9, 20, 30, 20, 30, 20], ConvergenceStatus.OSCILLATES_ABOVE_START),
        ([9, 9, 9, 9, 9, 9], ConvergenceStatus.CONVERGES),
        ([9, 20, 30, 40, 50, 60], ConvergenceStatus.DIVERGES),
    ],
)
def test_loss_curve_is_classified(losses, expected):
    assert LossCurve(None, np.array(losses, dtype=float), None).status is expected
