"""Which services and workers are alive."""

from ...framework.store import LEASE, Process
from .connections import Connections
from .tables import Now, processes

_ALIVE = processes.c.lease_until > Now()


class SqlProcessList:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def announce(self, process: Process) -> None:
        renewed = {"lease_until": Now() + LEASE, "details": process.details}
        insert = self._connections.insert(processes).values(vars(process) | renewed)
        self._connections.rows(
            insert.on_conflict_do_update(index_elements=processes.primary_key, set_=renewed)
        )

    def leave(self, name: str) -> None:
        self._connections.rows(processes.delete().where((processes.c.name == name) | ~_ALIVE))

    def alive(self) -> list[Process]:
        rows = self._connections.rows(processes.select().where(_ALIVE).order_by(processes.c.name))
        return [Process(**row._asdict()) for row in rows]
