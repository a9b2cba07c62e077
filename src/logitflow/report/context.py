"""What the sections of a training report are built from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import Performance
from logitflow.evaluation.summary import Evaluation
from logitflow.gate.review import Review
from logitflow.report.advice import Advice
from logitflow.report.document import Section, render_template
from logitflow.report.labels import ColumnLabels
from logitflow.report.plots.figure import Figure


@dataclass(frozen=True)
class ReportContext:
    evaluation: Evaluation
    review: Review
    advice: Advice
    source_names: Sequence[str]
    external_sections: Sequence[Section]  # built by packages that the report does not import

    @cached_property
    def labels(self) -> ColumnLabels:
        model = self.evaluation.model
        return ColumnLabels(model.spec, model.design.term_groups)

    @cached_property
    def performance(self) -> Performance:
        """The headline performance. Like its AUC, a cross-validated loss is the splits' mean.

        The loss of the averaged logits is a little lower, and would contradict the other tables.
        """
        performance = self.evaluation.headline
        if self.evaluation.forward:
            return performance
        metrics = self.evaluation.metrics[self.evaluation.served_method]
        return replace(
            performance,
            log_loss=_shift_interval(performance.log_loss, metrics.log_loss.mean),
            brier=_shift_interval(performance.brier, metrics.brier.mean),
        )

    def render_section(
        self, template_name: str, charts: Mapping[str, Figure] | None = None, **variables: Any
    ) -> Section:
        """Render a template from sections/ with `variables` and those that all sections share."""
        model, charts = self.evaluation.model, charts or {}
        markdown = render_template(
            "logitflow.report.sections",
            template_name,
            context=self,
            evaluation=self.evaluation,
            model=model,
            spec=model.spec,
            labels=self.labels,
            row_accounting=self.evaluation.data.row_accounting,
            event=model.spec.target.format_class(),
            non_event=model.spec.target.format_class(False),
            charts=charts,
            **variables,
        )
        return Section(markdown, charts)


def _shift_interval(interval: Interval, value: float) -> Interval:
    offset = value - interval.value
    return Interval(value, max(interval.low + offset, 0), interval.high + offset)


type SectionBuilder = Callable[[ReportContext], Section | None]
