"""The gate's checks. To add one, write a `Check` and list it in `CHECKS`."""

from collections.abc import Callable

from logitflow.gate.checks.dataset import (
    check_dataset_size,
    check_reference_fingerprints,
    check_time_variation,
)
from logitflow.gate.checks.existing_rows import (
    check_feature_rewrites,
    check_label_rewrites,
    check_removed_rows,
)
from logitflow.gate.checks.features import (
    check_feature_coding,
    check_feature_units,
    check_level_turnover,
    check_missing_values,
)
from logitflow.gate.checks.label_delay import check_label_delay
from logitflow.gate.checks.new_labels import (
    check_event_rate,
    check_pending_labels,
    check_shuffled_labels,
    check_swapped_labels,
)
from logitflow.gate.checks.performance import (
    check_auc,
    check_convergence,
    check_latest_period_auc,
    check_log_loss_gain,
    check_new_row_loss,
    check_settings_regression,
)
from logitflow.gate.checks.predictions import check_prediction_divergence
from logitflow.gate.checks.regions import check_regional_residuals, check_target_leakage
from logitflow.gate.context import GateContext
from logitflow.store.check_results import CheckResult

type Check = Callable[[GateContext], CheckResult]

# Every check runs. The first failure is the reason for a hold, so specific causes come first.
CHECKS: tuple[Check, ...] = (
    check_reference_fingerprints,
    check_time_variation,
    check_removed_rows,
    check_dataset_size,
    check_target_leakage,
    check_missing_values,
    check_feature_units,
    check_level_turnover,
    check_label_rewrites,
    check_feature_rewrites,
    check_pending_labels,
    check_swapped_labels,
    check_event_rate,
    check_convergence,
    check_label_delay,
    check_latest_period_auc,
    check_auc,
    check_log_loss_gain,
    check_settings_regression,
    check_shuffled_labels,
    check_new_row_loss,
    check_feature_coding,
    check_regional_residuals,
    check_prediction_divergence,
)
