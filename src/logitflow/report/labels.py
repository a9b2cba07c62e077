"""The names that a report shows for columns and for pairs of them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from logitflow.model.design import format_group_name
from logitflow.schemas.spec import Spec


class ColumnLabels(dict[str, str]):
    """By column or term group name, its label in the spec. Any other key is its own label.

    Where two columns would have the same label, the column's name follows it.
    """

    def __init__(self, spec: Spec, term_groups: Iterable[Sequence[str]] = ()) -> None:
        self._units = {name: column.unit for name, column in spec.columns.items()}
        labels = {name: column.label or name for name, column in spec.columns.items()}
        counts = Counter(labels.values())
        for name, label in labels.items():
            self[name] = f"{label} [{name}]" if counts[label] > 1 and label != name else label
        for names in term_groups:
            self[format_group_name(names)] = format_group_name(self.get_all(names))

    def __missing__(self, name: str) -> str:
        return name

    def get_all(self, names: Iterable[str]) -> list[str]:
        return [self[name] for name in names]

    def format_with_unit(self, name: str) -> str:
        unit = self._units.get(name)
        return f"{self[name]} ({unit})" if unit else self[name]
