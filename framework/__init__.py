"""The contracts that components and controllers share. Nothing here talks to the outside."""

from .capabilities import Wrapper
from .channel import CommunicationChannel
from .clock import Clock
from .columns import Column, ColumnType, Kind
from .combinators import Attempts, Chain, FanOut
from .context import RunContext
from .database import Database
from .errors import Cancelled, ConfigError, HeadraceError
from .notifications import Event, Notifier
from .quality import QualityTask
from .retry import Retry, RetryState
from .roles import Controller, Delivery, Reader, Step, Transform, Writer
from .runs import Counts, Part, Reason, Run, RunOptions, Sample, Status
from .settings import Duration, Settings
from .tables import Page, Pull, Row, Schema, Table
from .wiring.blueprints import Job
from .wiring.checked import checked

__all__ = [
    "Attempts",
    "Cancelled",
    "Chain",
    "Clock",
    "Column",
    "ColumnType",
    "CommunicationChannel",
    "ConfigError",
    "Controller",
    "Counts",
    "Database",
    "Delivery",
    "Duration",
    "Event",
    "FanOut",
    "HeadraceError",
    "Job",
    "Kind",
    "Notifier",
    "Page",
    "Part",
    "Pull",
    "QualityTask",
    "Reader",
    "Reason",
    "Retry",
    "RetryState",
    "Row",
    "Run",
    "RunContext",
    "RunOptions",
    "Sample",
    "Schema",
    "Settings",
    "Status",
    "Step",
    "Table",
    "Transform",
    "Wrapper",
    "Writer",
    "checked",
]
