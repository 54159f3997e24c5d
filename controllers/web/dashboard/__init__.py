"""The dashboard: pages rendered on the server, over the operations that the API uses too."""

from fastapi import FastAPI

from ...app import App
from .actions import Actions
from .pages import Pages
from .sessions import SIGN_IN, BrowserSessions
from .site import Site


def install(web: FastAPI, app: App, token: str | None) -> None:
    """Add the pages and their forms. The guard sends those who must sign in to do so."""
    sessions = BrowserSessions(token)
    site, pages, actions = Site(web, app, sessions), Pages(app), Actions(app, sessions)
    site.add("/", pages.home)
    site.add("/importer", pages.importer)
    site.add("/history", pages.history)
    site.add("/schedules", pages.schedules)
    site.add("/status", pages.status)
    site.add("/quality", pages.quality)
    site.add("/jobs/{job}", pages.job)
    site.add("/jobs/{job}/rejects", pages.rejects)
    site.add("/runs/{id}", pages.run)

    site.add("/jobs/{job}/run", actions.ask_run, actions.run)
    site.add("/runs/{id}/undo", actions.ask_undo, actions.undo)
    site.add("/runs/{id}/cancel", post=actions.cancel)
    site.add("/schedules/pause", post=actions.pause)
    site.add("/schedules/resume", post=actions.resume)
    site.add("/status/timeout-stale", post=actions.timeout_stale)
    site.add(SIGN_IN, actions.ask_token, actions.sign_in)
    site.add("/sign-out", post=actions.sign_out)
