"""Excluding the columns that leak the label."""

from logitflow.data.leakage import describe_region
from logitflow.schemas.spec import Gate
from logitflow.spec_inference.inferred_column import InferredColumn, exclude_column
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.leakage import detect_leak
from logitflow.stats.profile import compute_univariate_auc, select_screening_rows

_REMEDY = "If it is known at prediction time, replace `ignore` with allow_leak = true."


def exclude_leak(
    column: InferredColumn, values: FloatArray, labels: FloatArray, groups: IntArray | None
) -> InferredColumn | None:
    """Exclude a column that reveals the label, or add a note to `column` if it only may."""
    max_auc = Gate().leak_auc
    if "ignore" in column.spec_keys:  # such as free text, whose presence can still leak
        values = values * 0
    is_category = column.spec_keys.get("kind") == "category"
    codes = column.spec_keys.get("special", [])
    is_learned = column.is_high_cardinality
    leak = detect_leak(values, labels, is_category, max_auc, groups, codes, is_learned)
    if leak is None:
        row_indices = select_screening_rows(labels)
        auc = compute_univariate_auc(values[row_indices], labels[row_indices], is_category, codes)
        if auc.value_auc >= max_auc and not is_learned:
            column.notes.append(f"Alone its AUC is {auc.value_auc:.2f}: is it known in advance?")
        return None
    if leak.region:
        predicate = describe_region(leak.region, list(column.spec_keys.get("levels", ())))
        region_labels = labels[leak.region.contains(values)]
        reason = (
            f"a leak: {(region_labels == leak.class_label).sum():,} of the "
            f"{len(region_labels):,} cases where it {predicate} "
            f"{'have' if leak.class_label else 'lack'} the event"
        )
    else:
        reason = f"a leak: alone, it has an AUC of {leak.auc:.2f}"
    if "ignore" in column.spec_keys:
        return exclude_column(reason)
    # The other keys stay, so that the column can be allowed by editing one.
    return InferredColumn(column.spec_keys | {"ignore": reason}, [_REMEDY])
