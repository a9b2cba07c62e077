"""The report of a training run."""

from collections.abc import Sequence

from logitflow.evaluation.summary import Evaluation
from logitflow.gate.candidate import Candidate
from logitflow.gate.review import Review
from logitflow.report.advice import choose_advice, format_advice
from logitflow.report.context import ReportContext, SectionBuilder
from logitflow.report.document import Document, Section, build_document, join_sections
from logitflow.report.sections import (
    changes,
    comparison,
    data,
    effects,
    model_card,
    overview,
    selection,
    subgroups,
    thresholds,
    validation,
)

SECTIONS: tuple[SectionBuilder, ...] = (
    overview.build_section,
    changes.build_section,
    validation.build_section,
    thresholds.build_section,
    subgroups.build_section,
    selection.build_section,
    effects.build_section,
    comparison.build_section,
    lambda context: join_sections(context.external_sections),
    data.build_section,
    model_card.build_section,
)


def build_training_report(
    candidate: Candidate,
    evaluation: Evaluation,
    review: Review,
    external_sections: Sequence[Section],
) -> Document:
    spec = evaluation.model.spec
    advice = choose_advice(evaluation, review)
    source_names = [source.name for source in candidate.sources]
    context = ReportContext(evaluation, review, advice, source_names, external_sections)
    return build_document(
        f"{spec.name}: the probability of “{spec.target.format_class()}”",
        join_sections(build_section(context) for build_section in SECTIONS),
        format_advice(advice, evaluation),
    )
