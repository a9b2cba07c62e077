"""From encoded values to probabilities, with the imputation that every kind of input shares."""

import numpy as np

from logitflow.model.additive_model import AdditiveModel, LogitDecomposition
from logitflow.scoring.kernels import count_irregular_values, fill_class_probabilities
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import Z_95, logit, sigmoid
from logitflow.stats.parallel import split_into_chunks
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT

_MAX_ROWS_PER_CHUNK, _MAX_ELEMENTS_PER_CHUNK = 2048, 2**18
_MIN_ROWS_PER_CHUNK = 256  # so that a matrix product is efficient
_VALUES_PER_SCREENED_CHUNK = 2**15
_NO_LEVELS = np.empty((3, 0), dtype=np.intp)
_STANDARD_ERROR_MULTIPLES = np.c_[[0, -Z_95, Z_95]]


class ArrayScorer:
    """Scores `X`, of shape (row_count, feature_count), with a model that has its summary."""

    def __init__(self, model: AdditiveModel) -> None:
        self._model, features = model, model.design.features
        distributions = [model.profiles[feature.name].distribution for feature in features]
        # Where training had missing values, the model has learned what one means.
        missing_counts = np.array([distribution.missing_count for distribution in distributions])
        self._is_missing_learned = missing_counts >= MIN_SUPPORT_ROW_COUNT
        self._is_missing_imputed = self.mask_unknown(np.ones(len(features), bool), True).astype(int)
        self.has_only_numbers = not any(feature.levels for feature in features)
        self.finite_limits = np.tile(
            [-np.finfo(float).max, np.finfo(float).max], (len(features), 1)
        )
        self._unseen_levels = [
            (index, level_index)
            for index, level_indices in enumerate(model.unseen_levels)
            for level_index in level_indices
        ]

    def screen_values(self, X: FloatArray, limits: FloatArray) -> IntArray | None:
        """Return each feature's counts of values outside `limits` and of missing ones, if any."""
        counts = np.zeros((2, X.shape[1]), np.int64)
        if len(X) == 1:  # the loop below would double its time
            return counts if count_irregular_values(X.T.copy(), limits, counts) else None
        total = 0
        for rows in split_into_chunks(len(X), max(1, _VALUES_PER_SCREENED_CHUNK // X.shape[1])):
            total += count_irregular_values(X.T[:, rows].copy(), limits, counts)
        return counts if total else None

    def remove_unseen_levels(self, X: FloatArray) -> IntArray:
        """Set the levels that training never had to NaN, in place.

        Returns:
            Shape (3, removed_count): the row indices, feature indices and level indices.
        """
        removed = [_NO_LEVELS]
        for index, level_index in self._unseen_levels:
            row_indices = (X[:, index] == level_index).nonzero()[0]
            if len(row_indices):
                X[row_indices, index] = np.nan
                removed.append(np.array(np.broadcast_arrays(row_indices, index, level_index)))
        return np.hstack(removed) if len(removed) > 1 else _NO_LEVELS

    def mask_unknown(self, missing_mask: BoolArray, supplied_mask: BoolArray | bool) -> BoolArray:
        """Return the missing values to impute: not supplied, or hardly ever missing in training."""
        if self._model.imputer is None:
            return np.zeros_like(missing_mask)
        return missing_mask & ~(supplied_mask & self._is_missing_learned)

    def find_unknown(self, X: FloatArray, counts: IntArray | None) -> BoolArray | None:
        """Return `mask_unknown` of supplied values, or None if `counts` show that it is empty."""
        if counts is None or not counts[1] @ self._is_missing_imputed:
            return None
        return self.mask_unknown(np.isnan(X), supplied_mask=True)

    def compute_expected_logits(self, X: FloatArray, unknown_mask: BoolArray | None) -> FloatArray:
        """Return the logit of each probability, which is an average over the imputed values."""
        logits = self._model.compute_logits(X)
        if unknown_mask is None:
            return logits
        imputed_rows = np.flatnonzero(unknown_mask.any(axis=1))
        for chunk in self.split_rows(len(imputed_rows)):
            indices = imputed_rows[chunk]
            decomposition = self._model.decompose_logits(X[indices], unknown_mask[indices])
            logits[indices] = logit(decomposition.compute_probabilities().clip(1e-15, 1 - 1e-15))
        return logits

    def compute_probabilities(self, X: FloatArray, unknown_mask: BoolArray | None) -> FloatArray:
        """Return shape (row_count, 2): the probability of the non-event, and of the event."""
        probabilities = np.empty((len(X), 2))
        fill_class_probabilities(self.compute_expected_logits(X, unknown_mask), probabilities)
        return probabilities

    def compute_estimates(
        self, X: FloatArray, unknown_mask: BoolArray | None, decomposition: LogitDecomposition
    ) -> FloatArray:
        """Return shape (3, row_count): each probability, and the ends of its 95% interval."""
        variances = self._model.compute_logit_variances(X, unknown_mask)
        sds = np.sqrt(variances + decomposition.extra_variances)
        estimates = sigmoid(decomposition.logits + _STANDARD_ERROR_MULTIPLES * sds)
        if decomposition.imputation:
            estimates[0] = decomposition.compute_probabilities()
        return estimates

    def split_rows(self, row_count: int) -> list[slice]:
        """Return chunks of rows that bound the size of a design matrix."""
        parameter_count = len(self._model.coefficients) + 1
        chunk_size = _MAX_ELEMENTS_PER_CHUNK // parameter_count
        chunk_size = min(max(chunk_size, _MIN_ROWS_PER_CHUNK), _MAX_ROWS_PER_CHUNK)
        return split_into_chunks(row_count, chunk_size)
