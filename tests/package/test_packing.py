from hypothesis import given
from hypothesis import strategies as st

from fetchman2.packing import pack, unpack

keys = st.text() | st.integers() | st.binary()
leaves = st.one_of(
    keys, st.none(), st.booleans(), st.floats(allow_nan=False), st.decimals(allow_nan=False),
    st.datetimes(), st.dates(), st.times(), st.timedeltas(), st.uuids(), st.sets(keys),
    st.integers(min_value=2**64),
)  # fmt: skip
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)  # fmt: skip


@given(values)
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    restored = unpack(pack(value))
    assert (restored, type(restored)) == (value, type(value))
