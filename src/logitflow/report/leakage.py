"""Finding the features of a trained model that may leak the label."""

from logitflow.evaluation.summary import Evaluation
from logitflow.model.terms import NOT_MEASURED

POSSIBLE_LEAK_ODDS_RATIO, LIKELY_LEAK_ODDS_RATIO = 3, 10  # of a missing value


def find_leaking_features(evaluation: Evaluation) -> list[str]:
    return list(evaluation.leaks)


def find_informative_missingness(evaluation: Evaluation, min_odds_ratio: float) -> list[str]:
    """Return the features whose absence multiplies or divides the odds by `min_odds_ratio`.

    The nearer bound of the effect's interval must reach the square root of `min_odds_ratio`.
    """
    return [
        effect.column
        for effect in evaluation.effects.terms
        if effect.level == NOT_MEASURED
        and not evaluation.model.spec.columns[effect.column].allow_leak
        and max(effect.odds_ratio, 1 / effect.odds_ratio) >= min_odds_ratio
        and max(effect.low, 1 / effect.high) >= min_odds_ratio**0.5
    ]
