"""The report section that compares the optimizers."""

from collections.abc import Iterator, Sequence

import numpy as np

from logitflow.data.row_accounting import is_imbalanced
from logitflow.evaluation.cross_validation import NEWTON
from logitflow.evaluation.metrics import sort_methods
from logitflow.evaluation.summary import BASELINE, Evaluation
from logitflow.model.design import format_group_name
from logitflow.report.document import Section, render_template
from logitflow.report.labels import ColumnLabels
from logitflow.report.number_formats import format_fixed
from logitflow.report.plots.figure import Figure
from logitflow.text import format_list, format_percent
from logitflow.textbook import plots
from logitflow.textbook.claims import check_claims
from logitflow.textbook.comparison import Comparison, compare_optimizers
from logitflow.textbook.convergence import ConvergenceStatus
from logitflow.textbook.variants import LISTED_PREPROCESSING, TEXTBOOK_OPTIMIZERS, Variant

_NEWTON_VARIANT = Variant("newton")
_PLOTTED_COEFFICIENT_COUNT = 6


def build_textbook_section(evaluation: Evaluation) -> Section:
    comparison, model = compare_optimizers(evaluation), evaluation.model
    has_missing_values = any(p.distribution.missing_count for p in model.profiles.values())
    summary = f"{_describe_served_model(evaluation)} {describe_best_optimizer(comparison)}"
    coefficient_labels = _label_coefficients(evaluation)
    markdown = render_template(
        "logitflow.textbook",
        "section.md",
        spec=model.spec,
        evaluation=evaluation,
        metrics_by_method=sort_methods(evaluation.metrics, evaluation.served_method),
        coefficient_labels=coefficient_labels,
        comparison=comparison,
        optimizers=TEXTBOOK_OPTIMIZERS,
        summary=summary,
        ranking=_describe_ranking(comparison, is_imbalanced(evaluation.data.event_rate)),
        variants=[Variant(name, p) for name in TEXTBOOK_OPTIMIZERS for p in LISTED_PREPROCESSING],
        newton=_NEWTON_VARIANT,
        convergence=_describe_convergence(comparison),
        coefficients={
            name: comparison.get_final_fit(Variant(name)).coefficients
            for name in comparison.loss_curves
        },
        step_size_sentences=_describe_step_sizes(comparison),
        has_missing_values=has_missing_values,
        claim_results=check_claims(comparison, has_missing_values),
    )
    return Section(
        markdown, _build_charts(evaluation, comparison, coefficient_labels), "Optimizers", summary
    )


def describe_best_optimizer(comparison: Comparison) -> str:
    best, tied_names = _find_best(comparison, ("newton", *TEXTBOOK_OPTIMIZERS), "log_loss")
    lead = "by a clear lead"
    if tied_names:
        lead = f"though its lead over {format_list(tied_names)} is within the noise"
    advantage = " (it trained on more rows)" if comparison.has_extra_rows(best) else ""
    return (
        f"Of the four optimizers' linear models, {best.optimizer} has the lowest log loss"
        f"{advantage}, {lead}."
    )


def _describe_served_model(evaluation: Evaluation) -> str:
    losses = {name: format_fixed(m.log_loss.mean) for name, m in evaluation.metrics.items()}
    return (
        f"This version, {evaluation.served_method}, has a log loss of "
        f"{losses[evaluation.served_method]}{' on shuffled splits' if evaluation.forward else ''}, "
        f"against the baseline's {losses[BASELINE]}."
    )


def _describe_ranking(comparison: Comparison, is_imbalanced: bool) -> str:
    """Name the best textbook optimizer, and the effect of standardization."""
    best, tied_names = _find_best(
        comparison, TEXTBOOK_OPTIMIZERS, "log_loss" if is_imbalanced else "error"
    )
    metrics = comparison.metrics[best.name]
    value = f"error, {format_percent(metrics.error.mean)}"
    if is_imbalanced:
        value = f"log loss, {format_fixed(metrics.log_loss.mean)}"
    lead = f"over {format_list(tied_names)} is within the noise" if tied_names else "is clear"
    text = (
        f"Of the textbook's three, on standardised values, {best.optimizer} has the lowest "
        f"{value}; its lead {lead}."
    )
    differences = {
        name: comparison.compare(Variant(name), Variant(name, "raw"), "log_loss")
        for name in TEXTBOOK_OPTIMIZERS
    }
    if improved := [name for name, difference in differences.items() if difference.high < 0]:
        names = "all three" if len(improved) == len(differences) else format_list(improved)
        return f"{text} Standardising clearly improves the probabilities of {names}."
    if worsened := [name for name, difference in differences.items() if difference.low > 0]:
        return f"{text} Raw values give clearly better probabilities with {format_list(worsened)}."
    return f"{text} What standardising changes in their log loss is within the noise."


def _find_best(
    comparison: Comparison, optimizers: Sequence[str], metric: str
) -> tuple[Variant, list[str]]:
    """Return the standardized variant with the lowest `metric`, and the optimizers tied with it."""
    best, *others = sorted(
        map(Variant, optimizers),
        key=lambda variant: getattr(comparison.metrics[variant.name], metric).mean,
    )
    return best, [
        v.optimizer for v in others if not comparison.compare(best, v, metric).excludes(0)
    ]


def _describe_convergence(comparison: Comparison) -> str:
    """Explain the differences between the optimizers by their final training losses."""
    losses = {name: curve.losses[-1] for name, curve in comparison.loss_curves.items()}
    test_losses = {name: comparison.metrics[Variant(name).name].log_loss.mean for name in losses}
    overfitted = [
        name
        for name in TEXTBOOK_OPTIMIZERS
        if losses[name] < 0.97 * losses["newton"] and test_losses[name] > test_losses["newton"]
    ]
    unconverged = [name for name in TEXTBOOK_OPTIMIZERS if losses[name] > 1.05 * losses["newton"]]
    values = format_list(f"{name} {format_fixed(loss)}" for name, loss in losses.items())
    text = f"The training log loss ends at: {values}."
    if overfitted:
        text += (
            f" A lower training loss need not generalize: {format_list(overfitted)} fit the "
            "training rows more closely than newton does, yet scored no better on the test rows."
        )
        if comparison.get_final_fit(_NEWTON_VARIANT).penalty:
            text += " That points to overfitting, which only newton's penalty guards against."
    if unconverged:
        text += f" The optimum was not reached by {format_list(unconverged)}."
    if not overfitted and not unconverged:
        text += " All four come near the optimum, so they can differ little."
    return text


def _describe_step_sizes(comparison: Comparison) -> Iterator[str]:
    for preprocessing, sweep in comparison.sweeps.items():
        sizes_by_status: dict[ConvergenceStatus, list[str]] = {}
        for step_size, curve in sweep.curves.items():
            sizes_by_status.setdefault(curve.status, []).append(_format_step_size(step_size))
        clauses = (f"{status} at {format_list(sizes)}" for status, sizes in sizes_by_status.items())
        yield f"On {preprocessing} values the loss {'; '.join(clauses)}."
    raw_limit = comparison.sweeps["raw"].stable_step_size
    standardized_limit = comparison.sweeps["standardised"].stable_step_size
    yield (
        "The step size that is guaranteed to be stable falls with the scale of the features: it is "
        f"{_format_step_size(raw_limit)} on raw values and {_format_step_size(standardized_limit)} "
        "on standardised ones. A somewhat larger one can still converge."
    )
    if standardized_limit > 10 * raw_limit:
        yield "That is why standardising matters: raw values need a tiny step, and converge slowly."


def _format_step_size(step_size: float) -> str:
    if step_size < 1e-6:
        return f"{step_size:.2g}"
    return np.format_float_positional(step_size, precision=2, fractional=False, trim="-")


def _label_coefficients(evaluation: Evaluation) -> list[str]:
    """Return the linear model's coefficient names, each with its feature's label."""
    design, labels = (
        evaluation.results[NEWTON].final.model.design,
        ColumnLabels(evaluation.data.spec),
    )
    names = list(design.coefficient_names)
    for group, indices in design.term_groups.items():
        name = format_group_name(group)
        for index in indices:
            names[index] = labels[name] + names[index].removeprefix(name)
    return names


def _build_charts(
    evaluation: Evaluation, comparison: Comparison, coefficient_labels: Sequence[str]
) -> dict[str, Figure]:
    metrics = sort_methods(evaluation.metrics, evaluation.served_method)
    curves = comparison.loss_curves
    errors = {name: metrics[name].error.split_values for name in metrics if name != BASELINE}
    losses = {name: (curve.epochs, curve.losses) for name, curve in curves.items()}
    # The paths are those of the largest coefficient of each of the most important features.
    newton_model = evaluation.results[NEWTON].final.model
    magnitudes = np.abs(newton_model.fit_result.coefficients)
    largest_indices = {
        format_group_name(names): indices[magnitudes[indices].argmax()]
        for names, indices in newton_model.design.term_groups.items()
        if len(indices)
    }
    indices = [largest_indices[n] for n in evaluation.model.importance if n in largest_indices]
    indices = indices[:_PLOTTED_COEFFICIENT_COUNT]
    paths = {name: (curve.epochs, curve.path[:, indices]) for name, curve in curves.items()}
    labels = [coefficient_labels[index] for index in indices]
    charts: dict[str, Figure] = {
        "splits": plots.plot_split_errors(errors, metrics[BASELINE].error.mean),
        "convergence": plots.plot_convergence(losses),
        "weight-paths": plots.plot_coefficient_paths(paths, labels),
    }
    for name, sweep in comparison.sweeps.items():
        lines = {
            f"step {_format_step_size(size)}: {curve.status}": (
                curve.epochs,
                curve.losses,
                curve.is_unstable,
            )
            for size, curve in sweep.curves.items()
        }
        charts[f"step-sizes-{name}"] = plots.plot_step_size_sweep(name, lines)
    return charts
