"""The phrases whose wording has changed since the frozen stores' output was recorded."""

REWORDED_PHRASES = {
    "inferred from the other readings": "imputed from the other features",
    "key reading missing": "key feature missing",
    "it has no readings": "it has no values",
    "against an average reading": "against an average value",
    "left out as unsettled": "left out as immature",
    "or a share of 1": "or a fraction of 1",
    " by hand": " manually",
}


def update_wording(text):
    for old, new in REWORDED_PHRASES.items():
        text = text.replace(old, new)
    return text
