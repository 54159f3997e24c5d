"""PostgreSQL's rows arrive in packets of any size, and must always make the same pages."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from headrace.components.databases.postgresql.transfer import _paged


@given(
    rows=st.lists(st.binary(min_size=1, max_size=12), max_size=40),
    cuts=st.lists(st.integers(0, 40)),
    limit=st.integers(1, 9),
    size=st.integers(1, 40),
)
def test_a_page_ends_with_the_row_that_fills_it(rows, cuts, limit, size):
    expected = [[]]
    for row in rows:
        expected[-1].append(row)
        if len(expected[-1]) == limit or sum(map(len, expected[-1])) > size:
            expected.append([])
    batches = (rows[start:end] for start, end in pairwise([0, *sorted(cuts), 40]))
    assert list(_paged(batches, limit, size)) == list(filter(None, expected))
