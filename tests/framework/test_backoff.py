import pytest

from headrace.framework import Cancelled
from headrace.framework.backoff import Backoff


def failing(*errors):
    left = list(errors)

    def work():
        if left:
            raise left.pop(0)
        return "done"

    return work


def passing(error):
    return isinstance(error, OSError)


def test_waits_grow_up_to_the_longest_unless_the_error_asks_for_one(run_context, clock):
    work = failing(OSError(), OSError(), OSError(0, ""), OSError(60, ""), OSError())
    backoff = Backoff(first=0.5, factor=3, longest=4)
    assert backoff.call(work, passing, run_context, asked=lambda error: error.errno) == "done"
    assert clock.waits == [0.5, 1.5, 0, 60, 4]


@pytest.mark.parametrize(("backoff", "last"), [(Backoff(times=2), "b"), (Backoff(within=0), "a")])
def test_the_last_error_comes_out_as_it_is(run_context, backoff, last):
    with pytest.raises(OSError, match=last):
        backoff.call(failing(*map(OSError, "abc")), passing, run_context)


def test_an_error_that_is_falsy_is_no_success():
    class Empty(Exception):
        def __len__(self):
            return 0

    with pytest.raises(Empty):
        Backoff().call(failing(Empty()), passing)


def test_cancelling_ends_the_tries(run_context):
    run_context.cancel()
    with pytest.raises(Cancelled):
        Backoff().call(failing(OSError()), passing, run_context)
