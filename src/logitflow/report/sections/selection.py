"""Which features `max_features` kept, and what the limit costs."""

from logitflow.evaluation.selection import compute_selection_curve
from logitflow.report.context import ReportContext
from logitflow.report.document import Section
from logitflow.report.plots.performance import plot_selection_curve


def build_section(context: ReportContext) -> Section | None:
    evaluation, model = context.evaluation, context.evaluation.model
    if not (model.spec.max_features and evaluation.is_additive):
        return None
    folds = evaluation.results[evaluation.served_method].folds
    curve = compute_selection_curve(evaluation.data, folds)
    used_count = len(model.used_feature_names)
    chart = plot_selection_curve(curve.feature_counts, curve.log_losses, used_count)
    return context.render_section(
        "selection.md",
        {"selection": chart},
        curve=curve,
        names=[name for name in model.importance if name in model.used_feature_names],
        split_count=len(folds),
        selected_loss=curve.log_losses[curve.feature_counts == used_count].item(),
    )
