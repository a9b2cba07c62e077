from logitflow.schemas.diff import SpecChange, diff_specs


def test_diff_yields_each_deepest_changed_path():
    old = {"penalty": 1, "time": None, "gate": {"tolerance": 0.02, "min_size": 0.8}}
    new = {"gate": {"min_size": 0.8, "tolerance": 0.05}, "penalty": 1, "id": ["patient"]}
    assert list(diff_specs(old, new)) == [
        SpecChange(("time",), "removed", None, None),
        SpecChange(("gate", "tolerance"), "changed", 0.02, 0.05),
        SpecChange(("id",), "added", None, ["patient"]),
    ]


def test_key_order_is_significant_only_in_levels():
    old = {"columns": {"age": {}, "pain": {"levels": {"mild": [], "severe": []}}}}
    new = {"columns": {"pain": {"levels": {"severe": [], "mild": []}}, "age": {}}}
    path = ("columns", "pain", "levels")
    expected = SpecChange(path, "reordered", ["mild", "severe"], ["severe", "mild"])
    assert list(diff_specs(old, new)) == [expected]
