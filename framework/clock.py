"""Time as a collaborator, so that a test can replace it."""

from datetime import UTC, datetime, tzinfo
from threading import Event


class Clock:
    """The real time, in the given zone or else the machine's."""

    def __init__(self, zone: tzinfo | None = None) -> None:
        self.zone = zone

    def now(self) -> datetime:
        return datetime.now(UTC).astimezone(self.zone)

    def wait(self, event: Event, seconds: float) -> bool:
        """Pause until the event is set or the time is up, and return whether it was set."""
        return event.wait(seconds)
