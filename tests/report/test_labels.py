from types import SimpleNamespace

from logitflow.report.labels import ColumnLabels


def test_shared_label_is_followed_by_the_column_name():
    labels = {"sbp": "Pressure", "dbp": "Pressure", "hr": "pulse", "pulse": "", "age": "Age"}
    columns = {name: SimpleNamespace(label=label, unit="") for name, label in labels.items()}
    assert ColumnLabels(SimpleNamespace(columns=columns), [("age", "sbp")]) == {
        "sbp": "Pressure [sbp]",
        "dbp": "Pressure [dbp]",
        "hr": "pulse [hr]",
        "pulse": "pulse",
        "age": "Age",
        "age × sbp": "Age × Pressure [sbp]",
    }
