"""The texts that mean a missing value, from the most certain to the most dependent on context."""

import math
import re

from logitflow.text import normalize_label

# These are missing in every column, unless the spec lists one as a level.
DEFAULT_MISSING_TOKENS = ("", "?", "NA", "N/A", "#N/A", "NaN", "null", "-", ".")
NORMALIZED_MISSING_TOKENS = frozenset(map(normalize_label, DEFAULT_MISSING_TOKENS))

# `init` adds these to the `missing` of any column.
MISSING_TOKEN_PATTERN = re.compile(
    r"-{2,}|[–—]|n\.a\.|missing|not recorded|#(value|ref|div/0)!|\.[a-z]"
)
# In a `missing` list, one spelling of an infinity stands for all spellings with that sign.
INFINITY_SPELLINGS = {
    math.inf: ("inf", "infinity", "∞", "+inf", "+infinity", "+∞"),
    -math.inf: ("-inf", "-infinity", "-∞"),
}
# Among numbers, more texts are missing. In a category, "unknown" or "ND" can be a level.
MISSING_NUMBER_PATTERN = re.compile(
    rf"{MISSING_TOKEN_PATTERN.pattern}|[-–—?*.]+|n\.? ?[ad]\.?|n/d|k\.?a\.?|unknown|unk|blank"
    r"|#\w[\w/!?]*|\._|未知|缺失|not (measured|available|applicable|done|known)"
    r"|[-+]?(inf(inity)?|∞)",
    re.IGNORECASE,
)
# These phrases mark a nonresponse code among the value labels of an SPSS, Stata or SAS file.
NONRESPONSE_PATTERN = re.compile(
    r"refus(ed|al)?( to answer)?|do(es)?(n.?t| not) know|unknown|no (answer|response)"
    r"|not (known|applicable|ascertained|asked|stated)|missing( data| value)?"
    # An abbreviation must be a whole clause, unlike the sodium in "Na < 120 mmol/L".
    r"|(?<![a-z] )\b(n/?a|dk)(?=\s*($|[/,;:.()–-]|or\b))(?!.*[<>≤≥])",
    re.IGNORECASE,
)


def parse_missing_codes(tokens: list[str]) -> dict[str, float]:
    """Return the value of each missing token that is a finite number, such as 999."""
    codes = {}
    for token in tokens:
        try:
            value = float(token)
        except ValueError:
            continue
        if math.isfinite(value):
            codes[token] = value
    return codes
