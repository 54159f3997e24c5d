from hypothesis import given
from hypothesis import strategies as st

from headrace.components.halving import failures


@given(st.lists(st.booleans(), max_size=200))
def test_each_item_passes_once_and_in_order_or_is_yielded(bad):
    passed = []

    def attempt(numbers):
        return "bad" if any(bad[n] for n in numbers) else passed.extend(numbers)

    found = list(failures(range(len(bad)), attempt))
    assert found == [(n, "bad") for n, is_bad in enumerate(bad) if is_bad]
    assert passed == [n for n, is_bad in enumerate(bad) if not is_bad]
