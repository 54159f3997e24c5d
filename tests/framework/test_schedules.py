from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.framework import ConfigError
from headrace.framework.schedules import Schedule, Window

BERLIN, HOUR = ZoneInfo("Europe/Berlin"), timedelta(hours=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ticks(schedule, start, count):
    found = [schedule.first(start)]
    while len(found) < count:
        found.append(schedule.following(found[-1], found[-1]))
    return found


def within(*texts, **timer):
    return Schedule(BERLIN, windows=[Window.parse(text) for text in texts], **timer)


@pytest.mark.parametrize(
    ("cron", "zone", "start", "expected"),
    [
        ("15 * * * *", BERLIN, "10-30 23:00", "10-30 23:15,10-31 00:15,10-31 01:15,10-31 02:15"),
        ("15 2 * * *", BERLIN, "10-30 23:00", "10-31 00:15,11-01 01:15"),
        ("15 2 * * *", BERLIN, "10-31 01:05", "11-01 01:15"),
        ("30 2 * * *", ZoneInfo("America/Chicago"), "03-14 00:00", "03-14 08:00,03-15 07:30"),
        ("0 6 * * 0", UTC, "01-04 00:00", "01-10 06:00,01-17 06:00"),
        ("0 6 * * 7", UTC, "01-04 00:00", "01-10 06:00,01-17 06:00"),
        ("0 6 20 * 1", UTC, "01-12 00:00", "01-18 06:00,01-20 06:00,01-25 06:00"),
    ],
)
def test_cron(cron, zone, start, expected):
    times = [utc(f"2027-{time}") for time in expected.split(",")]
    assert ticks(Schedule(zone, cron=cron), utc(f"2027-{start}"), len(times)) == times


def test_an_interval_keeps_its_length_when_the_clocks_change():
    found = ticks(Schedule(BERLIN, every=HOUR), datetime(2027, 10, 31, 1, tzinfo=BERLIN), 4)
    assert {later - earlier for earlier, later in pairwise(found)} == {HOUR}


def test_missed_ticks_are_passed_over_in_step():
    following = Schedule(UTC, every=HOUR).following
    assert following(utc("2027-01-04 08:10"), utc("2027-01-04 23:30")) == utc("2027-01-05 00:10")


def test_a_window_over_midnight_belongs_to_the_day_it_opens():
    schedule = within("Mon-Fri 22:00-06:00", every=HOUR)
    assert schedule.is_open(saturday := utc("2027-01-09 04:59"))
    assert schedule.closing(saturday) == utc("2027-01-09 05:00")
    assert schedule.first(utc("2027-01-09 05:00")) == utc("2027-01-11 21:00")


def test_windows_that_touch_are_one():
    schedule = within("Mon-Fri 22:00-06:00", "Sat,Sun", every=HOUR)
    assert schedule.closing(utc("2027-01-08 22:00")) == utc("2027-01-10 23:00")
    assert within("Sat-Fri", every=HOUR).closing(utc("2027-01-08 22:00")) is None


def test_cron_times_that_miss_the_window_are_refused():
    with pytest.raises(ConfigError, match="never fall within the window"):
        within("01:00-02:00", cron="0 12 * * *").first(utc("2027-01-04 00:00"))


@given(
    start=st.datetimes(datetime(2027, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC))
    | st.sampled_from([utc("2027-03-27 23:00"), utc("2027-10-30 23:00")]),
    timer=st.sampled_from(
        [{"every": HOUR * 0.7}, {"cron": "*/20 * * * *"}, {"cron": "30 2 * * *"}]
    ),
    windows=st.lists(st.sampled_from(["Sun", "02:15-04:00", "Fri-Mon 22:00-02:45"]), max_size=2),
)
def test_ticks_rise_and_fall_within_the_windows(start, timer, windows):
    schedule = within(*windows, **timer)
    found = ticks(schedule, start, 12)
    assert start <= found[0]
    assert all(earlier < later for earlier, later in pairwise(found))
    assert all(map(schedule.is_open, found))
    assert all((schedule.closing(tick) or tick + HOUR) > tick for tick in found)


def test_a_window_that_opens_in_the_skipped_hour_opens_as_the_gap_ends():
    berlin, before = ZoneInfo("Europe/Berlin"), datetime(2027, 3, 27, 23, tzinfo=UTC)
    schedule = Schedule(berlin, cron="30 2 * * *", windows=[Window.parse("02:30-06:00")])
    assert schedule.first(before) == datetime(2027, 3, 28, 1, tzinfo=UTC)
