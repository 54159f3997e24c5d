"""The ORM session of a data-quality task, which also hands out business logic."""

import inspect
import sys
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection, event
from sqlalchemy.orm import Session

from .clock import Clock
from .context import RunContext
from .errors import HeadraceError
from .secrets import Secrets

TLogic = TypeVar("TLogic")


class TaskSession(Session):
    """A commit first confirms that the run may still write. In a dry run, none takes effect."""

    def __init__(self, connection: Connection, run: RunContext) -> None:
        if run.options.dry_run:
            if not connection.in_transaction():
                connection.begin()
            super().__init__(connection, join_transaction_mode="create_savepoint")
        else:
            super().__init__(connection, join_transaction_mode="control_fully")
        event.listen(self, "before_commit", lambda _: run.fence())
        self._provided: dict[Any, Any] = {
            Session: self,
            TaskSession: self,
            RunContext: run,
            Clock: run.clock,
            Secrets: run.secrets,
        }
        self._services = run.services

    def get_logic(self, kind: type[TLogic], /, **arguments: object) -> TLogic:
        """Return this session's one object of a class, or a new one if `arguments` are given.

        By their annotations, its constructor's other parameters get this session, the run, a
        service of the app's or the user's, or further logic.
        """
        if arguments:
            return self._build(kind, arguments, ())
        return self._provide(kind, ())

    def _provide(self, kind: type, askers: tuple[type, ...]) -> Any:
        if kind in self._services and kind not in self._provided:
            return self._services[kind]
        if kind not in self._provided:
            self._provided[kind] = self._build(kind, {}, askers)
        return self._provided[kind]

    def _build(self, kind: type, arguments: dict[str, object], askers: tuple[type, ...]) -> Any:
        if kind in askers:
            circle = " needs ".join(asker.__name__ for asker in (*askers, kind))
            raise HeadraceError(f"{circle}. Let one of them call get_logic when it needs to.")
        for name, parameter in inspect.signature(kind, eval_str=True).parameters.items():
            wanted = parameter.annotation
            if name in arguments or parameter.kind in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            ):
                continue
            required = parameter.default is parameter.empty
            if (
                wanted in self._provided
                or wanted in self._services
                or (required and _is_logic(wanted))
            ):
                arguments[name] = self._provide(wanted, (*askers, kind))
            elif required:
                raise HeadraceError(
                    f"{kind.__name__} needs {name}. Annotate it with Session or a class of yours, "
                    f"or pass it: get_logic({kind.__name__}, {name}=...)."
                )
        return kind(**arguments)


def _is_logic(annotation: Any) -> bool:
    """Whether it is a class that can be built, rather than a value, settings or an interface."""
    return (
        inspect.isclass(annotation)
        and annotation.__module__.partition(".")[0] not in sys.stdlib_module_names
        and not issubclass(annotation, BaseModel)
        and not inspect.isabstract(annotation)
        and not getattr(annotation, "_is_protocol", False)
    )
