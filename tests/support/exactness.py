"""Random work and mishaps on both sides. After each quiet run, the target equals the source.

A seed fixes what happens, and at which of an import's requests to either side. It does not fix
how far the import's other threads have come by then.
"""

import re
from collections import Counter
from contextlib import ExitStack
from functools import cache, partial
from random import Random
from threading import Lock
from typing import NamedTuple

from importer import Importer
from links import Link
from servers import LoggingMariaDB, PostgreSQL
from sides import IDS, UNTOUCHED, MariaDbSide, PostgreSqlSide, SqliteSide

KEYS = {"bigint": "{n}", "text": "'key {n}'", "varchar(9)": "'key {n}'", "uuid": "md5('{n}')::uuid"}
_COMMIT = re.compile(rb"(?<!ON )\bCOMMIT\b")
_WRITE = re.compile(rb"(INSERT INTO|UPDATE) \S*headrace")
_ROUNDS = 12


class Case(NamedTuple):
    source: str
    target: str
    key: str
    on_missing: str
    where: str | None = None

    def __str__(self):
        return "-".join([*self[:4], *["where"] * bool(self.where)])


CASES = [
    Case("postgresql", "postgresql", "bigint", "delete"),
    Case("postgresql", "postgresql", "text", "keep"),
    Case("postgresql", "postgresql", "uuid", "mark", "v < '8'"),
    Case("postgresql", "sqlite", "bigint", "delete", "v < '8'"),
    Case("postgresql", "mariadb", "varchar(9)", "mark"),
    Case("mariadb", "postgresql", "bigint", "delete"),
    Case("postgresql", "postgresql", "bigint", "keep", "v < '8'"),
    Case("postgresql", "sqlite", "text", "mark"),
    Case("mariadb", "sqlite", "varchar(9)", "mark", "v < '8'"),
]


def case_of(seed):
    return CASES[seed % len(CASES)]


class Servers(ExitStack):
    """No two sides share one, since it is crashed and restored. Each starts when first needed."""

    def __init__(self):
        super().__init__()
        self._started = {}

    def side(self, engine, other, folder, spell):
        if engine == "sqlite":
            return SqliteSide(folder, spell)
        is_postgresql = engine == "postgresql"
        if (name := (engine, engine == other)) not in self._started:
            self._started[name] = self.enter_context(
                PostgreSQL("-c", "wal_writer_delay=10s", "-c", "shared_buffers=16MB")
                if is_postgresql
                else LoggingMariaDB("--innodb-log-file-size=4M", "--skip-ssl")
            )
        return (PostgreSqlSide if is_postgresql else MariaDbSide)(self._started[name], spell)


class Aim(NamedTuple):
    """So many steps after the request for an import's nth commit of rows, or after its start."""

    commit: int
    steps: int


class Tap:
    """Holds an import up at each of its steps on one side: a request, or the answer to one."""

    def __init__(self):
        self.lock, self.steps = Lock(), 0
        self.begin()

    def begin(self, work=None, aim=None, strike=None):
        """`work` is done at every step of the next run, and `strike` at one."""
        self._work, self._aim, self._strike = work, aim, strike
        self._commits = self._since = self.steps = 0
        self._has_written, self.failure = False, None

    def __call__(self, request, answered):
        with self.lock:
            if len(request) <= 8 and not _COMMIT.search(request):  # A greeting or a farewell.
                return
            self._has_written |= not answered and bool(_WRITE.search(request))
            if self._has_written and not answered and _COMMIT.search(request):
                self._commits, self._has_written = self._commits + 1, False
                if self._aim and self._commits == self._aim.commit:
                    self._since = 0
            try:
                if self._work:
                    self._work()
                aim = self._aim
                if aim and self._commits >= aim.commit and self._since == aim.steps:
                    self._aim = None
                    self._strike()
            except Exception as failure:  # In the link's thread, nobody would hear of it.
                self._work, self.failure = None, failure
            self._since, self.steps = self._since + 1, self.steps + 1


class Trial(ExitStack):
    """`run` asserts, and answers what has happened. `story` tells it in order."""

    def __init__(self, servers, folder, seed):
        super().__init__()
        case = case_of(seed)
        self.servers, self.folder, self.case, self.seed = servers, folder, case, seed
        self.random, self.report, self.story = Random(seed), Counter(), []
        self._for_maintenance = Random(self.random.random())
        self.both_tell = case.source == case.target == "postgresql"

    def run(self):
        with self:
            try:
                self._set_up()
                self._quiet_run()
                for n, event in enumerate(self._events()):
                    self.random.seed(f"{self.seed} {n}")  # Whatever the threads did to the last.
                    self._round(*event)
            except Exception as error:
                error.add_note("\n".join([f"{self.case}, seed {self.seed}:", *self.story]))
                raise
        reused = sum(getattr(side, "reused", 0) for side in self.taps)
        return self.report + Counter({"transaction ids used again": reused})

    def _set_up(self):
        case, spell = self.case, KEYS[self.case.key]
        self.source = self.enter_context(self.servers.side(case.source, None, self.folder, spell))
        self.target = self.enter_context(
            self.servers.side(case.target, case.source, self.folder, spell)
        )
        # Edits by hand in another kind of target would wait for full_every.
        self.in_use = [self.source, self.target] if self.both_tell else [self.source]
        rows = ", ".join(f"({spell.format(n=n)}, '0')" for n in IDS if n < 60 or n in UNTOUCHED)
        self.source.run(f"CREATE TABLE t (id {case.key} PRIMARY KEY, v text)")
        self.source.run(f"INSERT INTO t VALUES {rows}")
        if case.source == "postgresql":
            self.source.run("ANALYZE t")
        self.link, self.taps = self.enter_context(Link()), {self.source: Tap(), self.target: Tap()}
        reader = {
            "changes": "auto" if self.both_tell else "tracked",
            "tables": [{"name": "t", "where": case.where}],
            "page_rows": 15,
        }
        urls = [self.link.to(side.url, tap) for side, tap in self.taps.items()]
        writer = {"on_missing": case.on_missing}
        self.importer = self.enter_context(Importer(*urls, reader, writer, self.taps[self.target]))

    def _events(self):
        """One or none for each round. Every trial has a first load, and a copy that is put back."""
        random, source, target = self.random, self.source, self.target
        sides = random.sample([source, target], 2)
        stories = [[(target, "drop_the_table")], [(sides[0], "back_up"), (sides[0], "restore")]]
        side = next(side for side in sides[::-1] if side.server)
        stories.append([(side, "dump"), (side, "load_the_dump")])
        side = random.choice([side for side in sides if side.server])
        crashes = ["crash", "crash_a_backend"] if hasattr(side, "crash_a_backend") else ["crash"]
        stories.append([(side, random.choice(crashes))])
        stories += [[(random.choice(self.in_use), "maintain")] for _ in range(3)]
        turns = [story for story in stories for _ in story]
        turns += [None] * (_ROUNDS - len(turns))
        random.shuffle(turns)
        return [story.pop(0) if story else (None, None) for story in turns]

    def _round(self, side, event):
        random = self.random
        if event == "drop_the_table":
            self._befall(side, event)
            self._first_load()
        for _ in range(random.randrange(3)):
            self._work(25)
            self._busy_run(*self._mishap())
        self._work(25)
        if event and event != "drop_the_table":
            befall = cache(partial(self._befall, side, event))  # Once, if a run gets that far.
            # A dump would wait for the locks of the import that is held up.
            if side.server and "dump" not in event and random.random() < 0.4:
                self._busy_run(side, self._anywhere(side), befall)
            befall()
            self._work(10)
        self._quiet_run()

    def _first_load(self):
        """Each try is stopped near one of its commits, until the table is there."""
        for _ in range(3):
            aim = Aim(self.random.randint(1, 2), self.random.choice([0, 1, 1, *range(2, 12)]))
            self._busy_run(self.target, aim, self._stop(self.target, " in a first load"))
            self._work(25)
            if "t" in self.target.tables():
                keys = ", ".join(self.source.spell.format(n=n) for n in UNTOUCHED)
                lasting = f"id IN ({keys}) AND {self.case.where or 'true'}"
                assert (
                    self._rows(self.target, "true").keys()
                    >= self._rows(self.source, lasting).keys()
                )
                return

    def _mishap(self):
        """The side, aim and strike for a run in a table that is there."""
        if (chance := self.random.random()) < 0.5:
            return ()
        if chance < 0.75:
            side = self.random.choice([self.source, self.target])
            return side, self._anywhere(side), self._stop(side, "")
        steps = self.random.randrange(2)
        when = " after the commit" if steps else " before the commit"
        return self.target, Aim(1, steps), self._stop(self.target, when)

    def _anywhere(self, side):
        return Aim(0, int(self.random.random() * self.lengths[side]))

    def _stop(self, side, when):
        how = self.random.choice(
            ["killed", "killed", "disconnected"] if side.server else ["killed"]
        )

        def strike():
            self._note(f"runs {how}{when}")
            if how == "killed":
                self.importer.kill()
            else:
                side.disconnect()
            if how == "killed" or when:  # What is held up must not arrive after all.
                self.link.cut()

        return strike

    def _befall(self, side, event):
        self._note(f"{'source' if side is self.source else 'target'}: {event}")
        if event == "maintain":
            self.story.append(side.maintain(self._for_maintenance))
        else:
            getattr(side, event)()

    def _work(self, most):
        for _ in range(self.random.randrange(most)):
            self.random.choice([self.source, *self.in_use]).act(self.random)

    def _busy_run(self, struck=None, aim=None, strike=None):
        """The users go on between its steps. It may fail, on a lock for one."""

        def work(side, random):
            if random.random() < (0.3 if side is self.source else 0.08):
                for _ in range(random.randint(1, 3)):
                    side.act(random)

        for side, tap in self.taps.items():
            busy = partial(work, side, Random(self.random.random()))
            tap.begin(
                busy if side in self.in_use else None, aim if side is struck else None, strike
            )
        outcome = self._import(lock_timeout="0.02s")
        self.story.append(f"busy run, {aim}: {outcome}")
        if outcome:
            assert not re.match(r"\w+(Error|Exception): ", outcome.error or "")
            assert "lacks rows" not in outcome.reading

    def _quiet_run(self):
        """The source's transactions may stay open. Those in the target would hold locks."""
        self.target.settle()
        outcome = self._import()
        self.story.append(f"quiet run: {outcome}")
        assert not outcome.error
        is_narrowed = outcome.reading.startswith("changes")
        self.report["quiet runs, of changes" if is_narrowed else "quiet runs, whole"] += 1
        on_missing = self.case.on_missing
        wanted = self._rows(self.source, self.case.where or "true")
        stored = self._rows(self.target, "_deleted_at IS NULL" if on_missing == "mark" else "true")
        if on_missing == "keep":
            stored = {id: v for id, v in stored.items() if id in wanted}
        assert stored == wanted, sorted(stored.items() ^ wanted.items(), key=str)
        assert not self.both_tell or outcome.read == len(wanted)
        assert not [name for name in self.target.tables() if name.startswith("_headrace_load")]

    def _import(self, **writer):
        outcome = self.importer.run(**writer)
        steps = {}
        for side, tap in self.taps.items():
            with tap.lock:  # A restore may take longer than the run that it has broken.
                if tap.failure:
                    raise tap.failure
                steps[side] = tap.steps
                tap.begin()
        if not writer:
            self.lengths = steps
        if outcome and any(note.startswith("went on from") for note in outcome.notes):
            self.report["first loads resumed"] += 1
        return outcome

    def _rows(self, side, where):
        return {str(id): v for id, v in side.run(f"SELECT id, v FROM t WHERE {where}")}

    def _note(self, what):
        self.report[what] += 1
        self.story.append(what)
