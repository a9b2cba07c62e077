"""Which spellings of an id the prediction log takes for one case."""

import pyarrow as pa

from logitflow.data.linkage.case_keys import hash_case_ids

SPELLINGS = [
    ["2027-01-08", "2027-01-08 00:00", "2027-01-08T00:00:00Z", "2027-01-08 00:00:00.000+00:00"],
    ["2027-01-08 10:30", "2027-01-08T10:30:00", "2027-01-08 10:30:00.000000Z"],
    ["2027-01-08 10:30:10", "2027-01-08 10:30:10.0+00"],
    ["2027-01-08 10:30:10.5", "2027-01-08 10:30:10.500000"],
    ["2027-01-08 10:30:10+01:00"],
    ["7", "007", "7.0"],
]


def test_integer_id_equals_its_text():
    integers, texts = pa.chunked_array([[-5, 0, 70, None]]), [["-05", "0.0", "+70", ""]]
    assert hash_case_ids([integers]).tolist() == hash_case_ids([pa.chunked_array(texts)]).tolist()


def test_ids_are_equal_only_if_they_spell_the_same_value():
    hashes = [set(hash_case_ids([pa.chunked_array([texts])])) for texts in SPELLINGS]
    assert list(map(len, hashes)) == [1] * len(SPELLINGS)
    assert len(set.union(*hashes)) == len(SPELLINGS)
