"""What interpretability costs: the served model against gradient-boosted trees."""

from logitflow.report.challenger import describe_challenger
from logitflow.report.context import ReportContext
from logitflow.report.document import Section


def build_section(context: ReportContext) -> Section | None:
    comparison = context.evaluation.challenger
    if comparison is None:
        return None
    return context.render_section(
        "comparison.md", comparison=comparison, summary=describe_challenger(comparison)
    )
