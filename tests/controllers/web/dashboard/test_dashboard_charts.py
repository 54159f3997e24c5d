from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.controllers.web.dashboard import charts
from headrace.controllers.web.dashboard.visits import paged
from headrace.controllers.web.dashboard.words import Times
from headrace.framework import Counts, Part, Run, Status
from headrace.framework.schedules import Schedule, Window

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 10, 30, 22, 10, tzinfo=UTC)  # The clocks go back that night.

timers = st.one_of(
    st.integers(1, 2000).map(lambda minutes: {"every": timedelta(minutes=minutes)}),
    st.sampled_from(["*/5 * * * *", "15 2 * * *", "0-3 */2 * * *"]).map(lambda c: {"cron": c}),
)


@settings(max_examples=30)
@given(timers, st.sampled_from([(), (Window.parse("22:00-06:00"),)]), st.integers(0, 3000))
def test_the_timeline_shows_every_tick_and_no_mark_far_from_one(timer, windows, minutes):
    schedule, now = Schedule(BERLIN, windows=windows, **timer), NOW + timedelta(minutes=minutes)
    tick, ticks = schedule.first(now), []
    marks = charts.timeline(schedule, tick, now)
    while tick < now + charts.HORIZON:
        ticks.append(100 * (tick - now) / charts.HORIZON)
        tick = schedule.following(tick, tick)

    assert all(any(x - 0.02 <= at <= x + width + 0.02 for x, width in marks) for at in ticks)
    assert all(any(0 <= x + width + 0.02 - at < 1.5 for at in ticks) for x, width in marks)


@given(st.lists(st.integers(0, 10**12) | st.floats(0.001, 10**6), min_size=1, max_size=9))
def test_a_plot_holds_its_points_and_fills_half_its_height(values):
    times = (NOW + timedelta(hours=number) for number in range(len(values)))
    runs = [Run(id=1, job="j", requested_by="Kim", created_at=at) for at in times]
    points = charts.plot(list(zip(runs, values, strict=True))).points
    assert all(0 <= x <= 100 and 0 <= y <= 100 for *_, x, y in points)
    assert min(y for *_, y in points) <= 50 or not any(values)


@given(st.lists(st.integers()), st.integers(1, 5))
def test_the_pages_of_a_list_hold_each_item_once(items, size):
    pages = [paged(items, 1, size)]
    while pages[-1].last < len(items):
        pages.append(paged(items, pages[-1].number + 1, size))
    assert [item for page in pages for item in page.items] == items


def test_the_zone_tells_a_repeated_hour_apart():
    times = Times(NOW, BERLIN)
    assert [times.moment(NOW + timedelta(hours=hours)) for hours in (-1, 2, 3, 2400)] == [
        "Yesterday 23:10 CEST",
        "Today 02:10 CEST",
        "Today 02:10 CET",
        "7 Feb 2028 23:10 CET",
    ]


def test_the_time_left_follows_from_the_rate_and_is_never_negative():
    began = NOW - timedelta(seconds=10)
    part = Part(name="t", status=Status.PROCESSING, started_at=began, counts=Counts(read=5000))
    paces = [
        Times(NOW, BERLIN).pace(part.model_copy(update={"expected": expected}))
        for expected in (65_000, 4000, None)
    ]
    assert paces == ["500 rows/s, about 2 min left", "500 rows/s", "500 rows/s"]
