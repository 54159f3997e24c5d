"""The queue in the process, when the system has no thread to give."""

from threading import Event, Thread

from headrace.components.queues.threads import ThreadQueue
from headrace.framework.secrets import Secrets


class Asked:
    """A runner that has no runs."""

    def __init__(self):
        self.asked = Event()

    def finish_and_claim(self, ended, lanes):
        self.asked.set()
        return {}


def test_an_offer_is_served_without_a_new_thread(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    queue = ThreadQueue(runner := Asked(), Secrets())
    with monkeypatch.context() as patch:
        patch.setattr(Thread, "start", refuse)
        queue.offer("lane", 1)
    assert runner.asked.is_set()
