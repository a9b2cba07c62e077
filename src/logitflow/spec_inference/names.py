"""Heuristics that classify a column by its name."""

import re
from collections.abc import Collection

from logitflow.text import normalize_label

_ID = re.compile(
    r"(.* )?(id|uid|uuid|guid|mrn|identifier)|id \w+|(patient|subject|customer|user|case|record)id"
    r"|.*编号"
)
_PERSON = re.compile(r"patient|subject|participant|person")
# The unit that a prediction is about. Its ID is the group, however well it predicts.
_SUBJECT = re.compile(
    r"(.* )?(patient|subject|participant|person|respondent|individual|customer|client|user|member"
    r"|account|household|student|child|employee|applicant|borrower|case|record|loan|policy)"
    r" ?(id|uid|number|no|nr|num|key|code|name|#)?|id|uid|uuid|guid|(.* )?mrn|identifier"
)
_NUMBER_OR_CODE = re.compile(r"(.* )?(number|no|nr|num|key|code|#)|.*(nr|nummer|号)")
_ROW_NUMBER = re.compile(r"row ?(names?|num(ber)?)?|index|unnamed: 0|column 1|x|obs|#")
_UNNAMED_INDEX = re.compile(r"unnamed: \d+( \d+| level \d+)?|index level \d+|level 0")
_COUNT = re.compile(
    r"n|counts?|freq|frequency|cases|number|n (cases|patients|people|obs)|anzahl|频数"
)
_DATE = re.compile(
    r"(.* )?(date|datetime|timestamp|datum|fecha|dob|born)( .*)?|.* (on|at)"
    r"|(.* )?(month|period)|.*日期"
)
_PERIOD = re.compile(r"(.* )?(year|yr|period|wave)|week ?of.*|jahr|année|año|年份?")
# The date of a birth, of the outcome, or of the record's last update.
_NON_PREDICTION_DATE = re.compile(
    r"birth|\bdob\b|born|geburt|naiss|nacim|nasci|出生|death|died|\bdod\b|discharg|entlass|sortie|出院"
    r"|outcome|follow|\b(end|last|due|exit)|clos(e|ing)|resol|cancel|churn|expir|updat|modif|export"
)


def is_id_name(name: str, unique_count: int, non_missing_count: int) -> bool:
    """Return True if `name` suggests an ID. A vaguer name requires more unique values."""
    words = _normalize_name(name)
    if _PERSON.fullmatch(words):
        return unique_count >= 10
    if _ID.fullmatch(words):
        return unique_count > min(20, non_missing_count / 2)
    return bool(_NUMBER_OR_CODE.fullmatch(words)) and unique_count > non_missing_count / 2


def is_reference_number_name(name: str) -> bool:
    """Return True for a name like hospital_number, but not zip_code or number_of_visits."""
    words = _normalize_name(name)
    return bool(_NUMBER_OR_CODE.fullmatch(words)) and not words.endswith("code")


def is_diagnosis_name(name: str) -> bool:
    return bool(re.search(r"\b(icd|dx|diag(?!onal|ram))", _normalize_name(name)))


def is_code_name(name: str) -> bool:
    """Return True for a name like branch_code or postcode, whose numbers are not quantities."""
    return bool(
        _NUMBER_OR_CODE.fullmatch(_normalize_name(name))
        or re.search(r"zip|post(al|leit| ?code|$)|icd|cpt", _normalize_name(name))
    )


def is_category_code_name(name: str) -> bool:
    """Return True for a name like branch_code or zip, but not call_number, a possible count."""
    return bool(re.search(r"code$|\bzip|post(al|leit)|\b(icd|cpt|plz)", _normalize_name(name)))


def is_subject_name(name: str) -> bool:
    """Return True for a name like patient_id or customer, but not merchant_id."""
    return bool(_SUBJECT.fullmatch(_normalize_name(name)))


def is_percentage_name(name: str) -> bool:
    return bool(re.search(r"%|\b(pct|per ?cent|prozent|pourcent)", _normalize_name(name)))


def is_row_number_name(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(_normalize_name(name)))


def is_unnamed_index(name: str, headers: Collection[str]) -> bool:
    """Return True for a name that pandas gives to an index, or a first column that has none."""
    if name == "column 1":
        return f"column {len(headers)}" not in headers
    return bool(_UNNAMED_INDEX.fullmatch(_normalize_name(name)))


def is_count_name(name: str) -> bool:
    return bool(_COUNT.fullmatch(_normalize_name(name)))


def is_date_name(name: str) -> bool:
    return bool(_DATE.fullmatch(_normalize_name(name)))


def is_period_name(name: str) -> bool:
    """Return True for a name like year or survey_wave, whose numbers may be times."""
    return bool(_PERIOD.fullmatch(_normalize_name(name)))


def is_non_prediction_date_name(name: str) -> bool:
    """Return True if `name` suggests a date other than that of the prediction."""
    return bool(_NON_PREDICTION_DATE.search(_normalize_name(name)))


def _normalize_name(name: str) -> str:
    """Normalize `name`, with a space at each dot, hyphen and camel-case boundary."""
    return normalize_label(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name))
