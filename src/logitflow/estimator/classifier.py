"""`AdditiveClassifier`: the pipeline's model behind scikit-learn's estimator interface."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from logitflow.errors import DataError
from logitflow.estimator import encoding, inputs, parameters
from logitflow.estimator.state import export_state, restore_state
from logitflow.export.methods import ExportMixin
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.scoring.array_scorer import ArrayScorer
from logitflow.scoring.blas import limit_blas_threads
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
lazy from logitflow.export.description import ModelDescription
lazy from logitflow.export.rows import ScorecardRows
lazy from logitflow.report.model_effects import plot_model_effects
lazy from logitflow.report.model_summary import format_model_summary
lazy from logitflow.report.plots.effect_figure import EffectFigure

# Up to this many rows, integer weights give exactly the fit of repeated rows, in any order.
_MAX_SMALL_ROW_COUNT = 10_000


class AdditiveClassifier(ExportMixin, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A generalized additive model with pairwise interactions (GA²M), for two classes.

        logit P(y = classes_[1] | x) = intercept + Σⱼ fⱼ(xⱼ) + Σ₍ⱼ,ₖ₎ fⱼₖ(xⱼ, xₖ)

    Empirical Bayes selects the terms and their smoothness, so there is nothing to tune. `X` is a
    NumPy array, or a pandas, Polars or Arrow table, of numbers, booleans, strings, categoricals and
    missing values. The parameters refer to a column by its name or its index.

    Args:
        monotonic_cst: 1 if the probability may not decrease as a numeric or ordered column
            increases, −1 if it may not increase, or 0. A dict by column, or an array of shape
            (feature_count,).
        special_values: By numeric column, a list of codes that each get an effect of their own.
        categorical_features: Columns to treat as unordered categories, besides those whose dtype
            shows it. A list of columns, or a boolean mask.
        max_features: The most columns that the model uses. By default, all.
        pairs: "auto" to search for interactions, or a list of exactly the pairs of columns to fit.
        boosting: Whether to add gradient-boosted trees, if they lower the out-of-fold loss. Fitting
            them needs LightGBM, from the `boosting` extra.
        random_state: The seed of the subsamples of a large table, and of the trees.

    Attributes:
        classes_: The two sorted labels. The second is the event.
        selected_features_: The names of the columns that the model uses. An array's columns are
            named "x0", "x1" and so on.
        n_features_in_: The number of columns in `fit`.
        feature_names_in_: Their names, if they were all strings.

    Example:
        >>> classifier = AdditiveClassifier(monotonic_cst={"income": -1}).fit(frame, defaulted)
        >>> classifier.predict_proba(applicants)[:, 1]
    """

    _model: AdditiveModel  # of the selected columns only

    def __init__(
        self,
        *,
        monotonic_cst: Any = None,
        special_values: Any = None,
        categorical_features: Any = None,
        max_features: int | None = None,
        pairs: Any = "auto",
        boosting: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.monotonic_cst = monotonic_cst
        self.special_values = special_values
        self.categorical_features = categorical_features
        self.max_features = max_features
        self.pairs = pairs
        self.boosting = boosting
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Select the terms, and fit their coefficients.

        Args:
            X: Shape (row_count, feature_count).
            y: Shape (row_count,), with any two labels.
            sample_weight: Nonnegative row weights. An integer is equivalent to repeating the row.
            groups: A label for each row. Rows of one group are not treated as independent.

        Raises:
            ValueError: A parameter or an argument is invalid. It is also a `LogitflowError`.
            TypeError: `X` is sparse, or has a column of another type, such as dates.
        """
        if hasattr(self, "_model"):
            del self._model  # a failed fit must not pair new columns with an old model
        frame = inputs.convert_to_frame(X)
        validate_data(self, frame, y, skip_check_array=True)
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", default_names))
        config = FitConfig(
            pairs=parameters.resolve_pairs(self.pairs, names),
            max_features=parameters.validate_max_features(self.max_features),
            boosting=parameters.validate_boosting(self.boosting),
            random_state=parameters.resolve_seed(self.random_state),
        )
        classes, labels = inputs.encode_labels(y, len(frame))
        weights = inputs.validate_sample_weight(sample_weight, labels)
        group_indices = inputs.encode_groups(groups, len(frame))
        if weights is not None:
            rows, weights = _select_weighted_rows(weights, may_repeat=not config.boosting)
            frame, labels = frame.iloc[rows], labels[rows]
            if group_indices is not None:
                group_indices = inputs.encode_groups(group_indices[rows], len(rows))

        features = encoding.infer_features(
            frame,
            names,
            weights,
            parameters.resolve_categorical_indices(self.categorical_features, names),
            parameters.resolve_monotonic_signs(self.monotonic_cst, names),
            parameters.resolve_special_values(self.special_values, names),
        )
        encoding.check_pairs(config.pairs, features)
        values = encoding.encode_frame(frame, features)
        encoding.remove_outliers(values, features)
        with limit_blas_threads():  # as in the pipeline, for the same sums
            model = fit_additive_model(
                values,
                labels,
                features,
                config,
                sample_weight=weights,
                groups=group_indices,
                row_indices=_sort_small_table(values, labels),
            )
        # Without the solver's path, which only the pipeline's report needs.
        attributes = {field.name: getattr(model, field.name) for field in fields(AdditiveModel)}
        self._model = AdditiveModel(**attributes).select_features(model.used_feature_mask)
        self._scorer = ArrayScorer(self._model)
        self._selected_indices = np.flatnonzero(model.used_feature_mask)
        self.classes_ = classes
        self.selected_features_ = np.array(model.used_feature_names, dtype=object)
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Return the logit of the event's probability, with shape (row_count,)."""
        values, unknown_mask = self._encode_input(X)
        return self._scorer.compute_expected_logits(values, unknown_mask)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`, with shape (row_count, 2)."""
        values, unknown_mask = self._encode_input(X)
        return self._scorer.compute_probabilities(values, unknown_mask)

    def predict_log_proba(self, X: Any) -> FloatArray:
        """Return the logarithm of `predict_proba`."""
        logits = self.decision_function(X)
        return -np.logaddexp(0, np.column_stack([logits, -logits]))

    def predict(self, X: Any) -> Any:
        """Return the more probable of `classes_`, with shape (row_count,)."""
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(int)]

    def predict_interval(self, X: Any) -> FloatArray:
        """Return the 95% interval of the event's probability, with shape (row_count, 2)."""
        values, unknown_mask = self._encode_frame(self._read_frame(X))
        scorer, bounds = self._scorer, np.empty((len(values), 2))
        for rows in scorer.split_rows(len(values)):
            arguments = values[rows], unknown_mask[rows]
            decomposition = self._model.decompose_logits(*arguments)
            bounds[rows] = scorer.compute_estimates(*arguments, decomposition)[1:].T
        return bounds

    def explain(self, X: Any) -> pd.DataFrame:
        """Decompose each logit. A pair's effect is shared between its two features.

        Returns:
            On a pandas frame's own index, `(intercept)` and the contribution of each of
            `selected_features_`. A row sums to its `decision_function`.
        """
        frame = self._read_frame(X)
        scorer, (values, unknown_mask) = self._scorer, self._encode_frame(frame)
        parts = np.empty((len(values), 1 + values.shape[1]))
        for rows in scorer.split_rows(len(values)):
            parts[rows, 0], parts[rows, 1:] = self._model.attribute_logits(
                values[rows], unknown_mask[rows]
            )
        # Averaging the probability over imputed values shrinks the logit. They share that part.
        shrinkages = scorer.compute_expected_logits(values, unknown_mask) - parts.sum(axis=1)
        parts[:, 1:] += unknown_mask * (shrinkages / unknown_mask.sum(axis=1).clip(1))[:, None]
        return pd.DataFrame(parts, frame.index, ["(intercept)", *self.selected_features_])

    def plot_effects(self) -> EffectFigure:
        """Plot each feature's shape function and each pair's heatmap, as a matplotlib figure."""
        check_is_fitted(self)
        return plot_model_effects(self._model, f"y = {self.classes_[1]}")

    def _read_frame(self, X: Any) -> pd.DataFrame:
        """Return the selected columns of `X`, which has those of `fit` or omits unselected ones."""
        check_is_fitted(self)
        if isinstance(X, pd.Series):
            if len(X) != self.n_features_in_:
                raise DataError(
                    f"X as a Series is one row, and must have length {self.n_features_in_}; got "
                    f"{len(X)}. For a column, pass X.to_frame()."
                )
            X = X.to_frame().T
        frame = inputs.convert_to_frame(X)
        selected_names = set(self.selected_features_)
        has_selection = selected_names < set(getattr(self, "feature_names_in_", []))
        if has_selection and selected_names <= set(frame.columns):
            return frame[self.selected_features_]
        validate_data(self, frame, reset=False, skip_check_array=True)
        return frame.iloc[:, self._selected_indices]

    def _encode_input(self, X: Any) -> tuple[FloatArray, BoolArray | None]:
        """Return `_encode_frame` of `X`, without converting a plain matrix of numbers."""
        values = None
        if self.__sklearn_is_fitted__() and self._scorer.has_only_numbers:
            names = getattr(self, "feature_names_in_", None)
            values = inputs.get_number_matrix(X, names, self.n_features_in_)
        if values is not None:
            if len(self._selected_indices) < self.n_features_in_:
                values = values[:, self._selected_indices]
            counts = self._scorer.screen_values(values, self._scorer.finite_limits)
            if counts is None or not counts[0].any():
                return values, self._scorer.find_unknown(values, counts)
        return self._encode_frame(self._read_frame(X))

    def _encode_frame(self, frame: pd.DataFrame) -> tuple[FloatArray, BoolArray]:
        """Return the encoded values, and the mask of those that are imputed."""
        values = encoding.encode_frame(frame, self._model.design.features)
        self._scorer.remove_unseen_levels(values)
        return values, self._scorer.mask_unknown(np.isnan(values), supplied_mask=True)

    def _describe_model(self) -> ModelDescription:
        check_is_fitted(self)
        return ModelDescription.from_estimator(self, self._model, encoding.encode_frame)

    def _encode_rows(self, cases: Any, y: Any = None) -> ScorecardRows:
        values = encoding.encode_frame(self._read_frame(cases), self._model.design.features)
        return ScorecardRows.from_estimator(self._model, values, y, self.classes_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:
            state["_model"] = export_state(state["_model"])
        state.pop("_scorer", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state:
            self._model = restore_state(state["_model"])
            self._scorer = ArrayScorer(self._model)

    @property
    def _repr_html_(self) -> Any:
        format_diagram = super()._repr_html_  # raises AttributeError under display="text"
        return self._format_summary if self.__sklearn_is_fitted__() else format_diagram

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        if hasattr(self, "_repr_html_"):
            bundle["text/html"] = self._repr_html_()
        return bundle

    def _format_summary(self) -> str:
        properties = {
            "Event": f"{self.classes_[1]}, against {self.classes_[0]}",
            "Features": f"{len(self.selected_features_):,} of {self.n_features_in_:,}",
        }
        return format_model_summary(self._model, type(self).__name__, properties)


def _select_weighted_rows(
    weights: FloatArray, may_repeat: bool
) -> tuple[IntArray, FloatArray | None]:
    """Return the indices of the rows to fit, and their weights, none of which is 0.

    A small table's integer weights become repeated rows, because the outlier rule and the profiles
    count rows. Boosting could not always tell such copies from separate cases.
    """
    if may_repeat and weights.sum() <= _MAX_SMALL_ROW_COUNT and (weights % 1 == 0).all():
        return np.arange(len(weights)).repeat(weights.astype(int)), None
    row_indices = np.flatnonzero(weights)
    return row_indices, weights[row_indices]


def _sort_small_table(values: FloatArray, labels: FloatArray) -> IntArray | None:
    """Return a canonical row order, since the search's single-precision sums depend on it."""
    if len(labels) > _MAX_SMALL_ROW_COUNT:
        return None
    rows = np.ascontiguousarray(np.column_stack([values, labels]))
    return np.argsort(rows.view(f"V{rows[0].nbytes}").ravel())
