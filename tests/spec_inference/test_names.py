import pytest

from logitflow.spec_inference.names import is_code_name, is_diagnosis_name


@pytest.mark.parametrize("name", ["zip", "postcode", "Postal", "post_code", "home_post", "icd10"])
def test_code_names_are_recognized(name):
    assert is_code_name(name)


def test_words_that_only_start_like_a_code_are_not_codes():
    assert not any(map(is_code_name, ["postop_pain", "post_count", "posture"]))
    assert not is_diagnosis_name("diagonal")
    assert all(map(is_diagnosis_name, ["diag_1", "Diagnosis", "diag2"]))
