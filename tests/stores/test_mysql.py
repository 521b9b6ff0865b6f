"""Where MySQL 8 differs from MariaDB, which stands for both in test_sql.py."""

import json
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.databases import query
from support.outputs import read, write

pytestmark = pytest.mark.slow
documents = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.sampled_from("a%s'\"\\\0é😀")),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("k%'\\😀"), inner),
    max_leaves=8,
)


@pytest.fixture
def url(new_target):
    return new_target("mysql")


def values(url):
    return [json.loads(row["v"]) for row in sorted(read(url), key=lambda row: row["n"])]


def test_an_integer_that_json_would_round_is_refused(url):
    numbers = [2**64 - 1, 2**70, -(2**63), -(2**63) - 1, str(2**70)]
    reasons = write(url, [{"n": n, "v": {"ids": [number]}} for n, number in enumerate(numbers)])
    assert ["cannot hold" in reason for reason in reasons] == [True, True]
    assert values(url) == [{"ids": [number]} for number in numbers[::2]]


def test_floats_inside_json_keep_every_digit(url):
    random = Random(1)
    floats = [random.random() * 10 ** random.randint(-30, 30) for _ in range(300)]
    floats += [round(random.uniform(0, 1000), n % 16) for n in range(300)]
    assert write(url, [{"n": n, "v": [number]} for n, number in enumerate(floats)]) == []
    assert values(url) == [[number] for number in floats]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(documents)
def test_the_rest_of_such_a_document_is_unchanged(url, document):
    query(url, "DROP TABLE IF EXISTS items")
    value = {"long": 0.9452706955539223, "rest": document}
    assert write(url, [{"n": 0, "v": value, "100%s": "%s"}]) == []
    assert json.dumps(values(url), sort_keys=True) == json.dumps([value], sort_keys=True)
