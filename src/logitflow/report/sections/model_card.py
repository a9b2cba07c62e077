"""The model card, in the order of the TRIPOD+AI checklist."""

from logitflow.report.context import ReportContext
from logitflow.report.document import Section


def build_section(context: ReportContext) -> Section:
    profiles = context.evaluation.model.profiles.values()
    missing_count = sum(profile.distribution.missing_count for profile in profiles)
    return context.render_section("model_card.md", missing_count=missing_count)
