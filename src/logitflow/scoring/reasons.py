"""The text of each reason, such as `pulse = 88 bpm`, formatted for all rows at once."""

from typing import Any

import numpy as np

from logitflow.model.terms import NOT_MEASURED
from logitflow.scoring.kernels import NO_REASON
from logitflow.scoring.predictions import Predictions
from logitflow.scoring.served_model import ServedModel
from logitflow.scoring.text_kernels import (
    EMPTY,
    FIRST_EXTRA,
    NUMBER,
    SEPARATORS,
    TOKENS_PER_REASON,
    tokenize_reasons,
)
from logitflow.scoring.texts import Texts, split_by_row
from logitflow.stats.arrays import FloatArray, IntArray


class ReasonFormatter:
    """Writes a reason as a prefix and a suffix, which are looked up, around any number.

    A high-cardinality category has the input's own text in the number's position.
    """

    def __init__(self, model: ServedModel) -> None:
        pieces, layout = list(SEPARATORS), []
        self._text_indices: list[int] = []

        def add_pieces(*texts: str) -> int:
            pieces.extend(texts)
            return len(pieces) - len(texts)

        for index, (name, column) in enumerate(model.spec.features.items()):
            label, suffix, value_token = column.label or name, "", EMPTY
            prefixes = [f"{label} = "]
            if column.is_high_cardinality:
                value_token = FIRST_EXTRA - len(self._text_indices)
                self._text_indices.append(index)
            elif column.levels:
                prefixes = [f"{label} = {level}" for level in column.levels]
            else:
                suffix, value_token = f" {column.unit}".rstrip(), NUMBER
            plain_tokens = adverse_tokens = add_pieces(*prefixes), add_pieces(suffix)
            if column.reason:
                sentences = [f"{column.reason} ({prefix}" for prefix in prefixes]
                adverse_tokens = add_pieces(*sentences), add_pieces(f"{suffix})")
            missing_token = add_pieces(f"{label} {NOT_MEASURED}")
            layout.append((missing_token, *plain_tokens, *adverse_tokens, value_token))

        features = model.design.features
        special_values = np.full(
            (len(features), max(len(f.special_values) for f in features)), np.nan
        )
        for row, feature in zip(special_values, features, strict=True):
            row[: len(feature.special_values)] = feature.special_values
        self._pieces = Texts.from_strings(pieces)
        self._tables = np.array(layout), special_values, model.spec.target.adverse == "event"

    def format_texts(self, predictions: Predictions) -> Texts:
        """Return each row's, as in `for: pulse = 44 bpm, pain = alert; against: age = young`."""
        tokens, row_ends, numbers, extras = self._tokenize(predictions)
        return self._pieces.join_tokens(
            tokens.ravel(), TOKENS_PER_REASON * row_ends, numbers, extras
        )

    def format_lists(self, predictions: Predictions) -> list[list[dict[str, Any]]]:
        """Return each row's list of `reading` and `log_odds`, the positive reasons first."""
        tokens, row_ends, numbers, extras = self._tokenize(predictions)
        tokens[:, 0] = EMPTY
        reason_ends = TOKENS_PER_REASON * np.arange(1, len(tokens) + 1)
        readings = self._pieces.join_tokens(tokens.ravel(), reason_ends, numbers, extras).to_list()
        contributions = predictions.reason_contributions[predictions.reason_features != NO_REASON]
        reasons = [
            {"reading": reading, "log_odds": contribution}
            for reading, contribution in zip(readings, contributions.tolist(), strict=True)
        ]
        return split_by_row(reasons, row_ends)

    def _tokenize(
        self, predictions: Predictions
    ) -> tuple[IntArray, IntArray, FloatArray, Texts | None]:
        features, extras = predictions.reason_features, None
        values = predictions.values[np.arange(len(features))[:, None], features]
        if self._text_indices:
            extras = Texts.from_arrow(predictions.level_texts[i] for i in self._text_indices)
        return *tokenize_reasons(features, values, *self._tables), extras
