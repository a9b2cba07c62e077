"""Reading the runs and artifacts of logitflow 0.2, which have no labels and no metadata.

The patterns match text that is already stored, so they never follow a change of wording.
"""

import re

from logitflow.orchestration.identifiers import PROMOTION_TIME_KEY, STATUS_KEY, VERSION_KEY

LEGACY_ARTIFACT_CONDITION = (
    "description like 'Version %' or description like '%larm against version %'"
)

_REPORT_DESCRIPTION = re.compile(r"Version ([^,]+), (?:made live by hand at (.+)|(.+))")
_ROLLBACK_WARNING = re.compile(r"\A# Rolled back: do not use version \w+\n\n---\n\n")


def parse_legacy_reason(state_message: str) -> str:
    return state_message.partition("\nLive version: ")[0]


def parse_legacy_metadata(report_description: str) -> dict[str, str]:
    match = _REPORT_DESCRIPTION.fullmatch(report_description)
    if not match:
        return {}
    return dict(zip((VERSION_KEY, PROMOTION_TIME_KEY, STATUS_KEY), match.groups(""), strict=True))


def remove_legacy_warning(report_markdown: str) -> str:
    return _ROLLBACK_WARNING.sub("", report_markdown)
