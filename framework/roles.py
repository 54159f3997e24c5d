"""The roles that a channel can play.

A role is a protocol derived from `CommunicationChannel`. A constructor parameter annotated with
one is filled from the config, by a table whose `type` names the component. What else a
component may declare is in `capabilities`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .channel import CommunicationChannel
from .context import RunContext
from .runs import Counts, Reason
from .tables import Table


@dataclass(frozen=True)
class Delivery:
    """What a writer takes."""

    tables: Sequence[Table]
    run: RunContext


class Reader(CommunicationChannel[Sequence[Table], RunContext], Protocol):
    """Returns lazy tables. One that it cannot describe is left out and reported by `run.fail`."""


class Transform(CommunicationChannel[Table, Table], Protocol):
    """Returns the table, reshaped or as it is."""


class Writer(CommunicationChannel[Counts, Delivery], Protocol):
    """Pulls each table's pages inside `run.part`, and returns what changed."""


class Step(CommunicationChannel[object, RunContext], Protocol):
    """Any work of the user's. If it returns `Counts`, they are recorded."""


class Controller(CommunicationChannel[Reason | None, RunContext], Protocol):
    """Lays components out in a workflow. It returns a reason if there was nothing to do.

    The run fails if the controller raises, or if one of the run's parts has failed.
    """
