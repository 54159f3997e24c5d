"""The views that act, and those that ask first. The rules are those of `Operations`."""

from collections.abc import Callable
from datetime import timedelta

from pydantic import BaseModel, Field

from ....framework import ConfigError, Run, RunOptions
from ...app import App
from ...data_quality import undoing
from ...serving.operations import MAX_REQUESTER, AlreadyEnded
from ...wording import count
from .sessions import LIFETIME, SIGN_IN, BrowserSessions
from .visits import HtmlPage, Redirect, Visit

_YEAR = 365 * 86400


class _OfRun(BaseModel):
    id: int


class _Options(BaseModel):
    dry_run: bool = False
    force: bool = False


class _Timeout(BaseModel):
    hours: float = Field(gt=0, le=1_000_000)


class Actions:
    def __init__(self, app: App, sessions: BrowserSessions) -> None:
        self._jobs, self._operations, self._sessions = app.jobs, app.operations, sessions
        self._hide = app.secrets.hide

    def ask_run(self, visit: Visit, mistake: str = "") -> HtmlPage:
        self._jobs.settings(job := visit.fields["job"])
        return _prompt("ask_run.html", visit, mistake, job=job, options=visit.read(_Options))

    def run(self, visit: Visit) -> HtmlPage | Redirect:
        options = RunOptions(**visit.read(_Options).model_dump())
        return self._submit(visit, visit.fields["job"], options, self.ask_run, "/importer?run={}")

    def ask_undo(self, visit: Visit, mistake: str = "") -> HtmlPage:
        past = self._run(visit)
        self._operations.draft(past.job, "nobody", undoing(past))  # Refuses what cannot be undone.
        return _prompt("ask_undo.html", visit, mistake, run=past)

    def undo(self, visit: Visit) -> HtmlPage | Redirect:
        past = self._run(visit)
        return self._submit(visit, past.job, undoing(past), self.ask_undo, "/runs/{}")

    def cancel(self, visit: Visit) -> Redirect:
        try:
            run = self._operations.cancel(visit.read(_OfRun).id)
        except AlreadyEnded as error:
            return Redirect(visit.back, str(error))
        return Redirect(visit.back, f"Run {run.id} {'has ended' if run.ended else 'is stopping'}.")

    def pause(self, visit: Visit) -> Redirect:
        self._operations.pause(job := visit.fields.get("job"))
        return Redirect(visit.back, f"{job or 'The scheduler'} is paused. Running work goes on.")

    def resume(self, visit: Visit) -> Redirect:
        self._operations.resume(job := visit.fields.get("job"))
        return Redirect(visit.back, f"{job or 'The scheduler'} is no longer paused.")

    def timeout_stale(self, visit: Visit) -> Redirect:
        failed = self._operations.timeout_stale(timedelta(hours=visit.read(_Timeout).hours))
        done = f"Timed out {count(len(failed), 'run')}."
        return Redirect("/status", done if failed else "No run has been at work for that long.")

    def ask_token(self, visit: Visit) -> HtmlPage | Redirect:
        if self._sessions.signed_in(visit.request) or not self._sessions.required:
            return Redirect(visit.back)
        return HtmlPage("sign_in.html", {"wrong": False})

    def sign_in(self, visit: Visit) -> HtmlPage | Redirect:
        if cookie := self._sessions.sign_in(visit.fields.get("token", "")):
            return Redirect(visit.back, cookies={"session": (cookie, LIFETIME)})
        return HtmlPage("sign_in.html", {"wrong": True}, 403)

    def sign_out(self, _: Visit) -> Redirect:
        return Redirect(SIGN_IN, "You are signed out.", {"session": ("", 0)})

    def _run(self, visit: Visit) -> Run:
        return self._operations.get(visit.read(_OfRun).id)

    def _submit(
        self,
        visit: Visit,
        job: str,
        options: RunOptions,
        ask_again: Callable[[Visit, str], HtmlPage],
        then: str,
    ) -> HtmlPage | Redirect:
        try:
            run = self._operations.submit(job, visit.fields.get("by", ""), options)
        except ConfigError as error:
            return ask_again(visit, self._hide(str(error)))
        return Redirect(then.format(run.id), cookies={"by": (run.requested_by, _YEAR)})


def _prompt(template: str, visit: Visit, mistake: str, **values: object) -> HtmlPage:
    asking = {"by": visit.recall("by"), "longest": MAX_REQUESTER, "mistake": mistake}
    return HtmlPage(template, values | asking, 422 if mistake else 200)
