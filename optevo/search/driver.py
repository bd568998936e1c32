"""Runs an evolution on the workers, and commits its children to the store in order."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from optevo.configs.schema import Config, Search
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.analysis.prune import prune
from optevo.dsl.parsing.parser import restore
from optevo.dsl.program import Program
from optevo.errors import InputError, MachineError
from optevo.search.assessment import Assessor
from optevo.search.evolution import Evolution, Member, Proposal
from optevo.search.fitness import terms_and_starts
from optevo.search.genome import from_tuned, with_rate
from optevo.search.mutator import OF_THE_FRAME, check_mutations
from optevo.search.objective import Objective
from optevo.search.racing import Racecourse
from optevo.search.space import Space, allowed_ops, is_wide
from optevo.store import children
from optevo.store.search_records import Assessment, Child, Leader, Race, SearchRecord
from optevo.store.versions import changes
from optevo.workers import jobs
from optevo.workers.bundles import BUNDLE
from optevo.workers.cache import Answer
from optevo.workers.lab import Lab
from optevo.workers.pool import Job
from optevo.workers.progress import duration

_QUEUED_PER_WORKER = 4
_PROPOSALS_PER_TURN = 64
"""The workers are served between turns, so a long streak of cache hits does not starve them."""


def check_search(search: Search) -> None:
    """Find the faults that need no training, before a run folder is made."""
    allowed_ops(search)
    check_mutations(search)


def evolve(lab: Lab, config: Config) -> None:
    """Start the search in the lab's store or go on with it, until the budget is spent."""
    search = config.search
    lab.prepare([*search.all_tasks, *search.timed_on])
    record, now = lab.store.one(SearchRecord) or SearchRecord(validates=False), lab.versions()
    if changed := changes(record.versions, now):
        lab.progress.say(f"{'; '.join(changed)}: the run may not go on as it would have")
    if not record.starts:
        # Tuning takes a while and changes little but numbers, so most faults show before it.
        given = [restore(config.programs[name], name) for name in search.warm_start]
        genomes = [from_tuned(each, 0) if search.tune_start else each for each in given]
        _check_starts(search, Space.of(config, Objective.of(search, lab.facts)), genomes)
        terms, starts = lab.run(terms_and_starts(config, lab.facts), "baseline")
        lab.store.put(record := replace(record, versions=now, terms=terms, starts=starts))
    Driver(lab, config, record).run()


def _check_starts(search: Search, space: Space, starts: Sequence[Program]) -> None:
    for name, start in zip(search.warm_start, starts, strict=True):
        if fault := space.fault(start):
            raise InputError(f"search.warm_start: {name} is outside the search space: {fault}")


class _Pending(NamedTuple):
    """A child that is not yet stored. `retried` is the id of the lost one that it repeats."""

    proposal: Proposal
    key: str
    is_new: bool
    answer: Answer
    retried: int | None


class Driver:
    def __init__(self, lab: Lab, config: Config, record: SearchRecord) -> None:
        self._lab, self._config, self._budget, search = lab, config, config.budget, config.search
        starts = [restore(text) for text in record.starts]
        objective = Objective.of(search, lab.facts)
        self._space, self._record = Space.of(config, objective, starts), record
        _check_starts(search, self._space, starts)
        self._heat_began, self._warned = 0, False
        self._evolution = Evolution(search, config.seed, self._space, starts)
        self._state_of = lru_cache(4096)(partial(state_size, tensors=self._space.tensors))
        self._assessor = Assessor(search, record.terms, objective, is_wide(search))
        self._course = Racecourse(lab, config, record.terms)
        self._totals = children.totals(lab.store)
        self._retries = deque(self._totals.failures)
        self._pending: deque[_Pending] = deque()
        self._began, self._highest = time.monotonic(), -math.inf

    def run(self) -> None:
        totals = self._totals
        races = self._lab.store.all(Race)
        is_closed = not self._config.search.heat or any(
            each.closing and each.proposed == totals.proposed for each in races
        )
        if self._is_spent(totals.proposed, totals.elapsed) and is_closed:
            self._lab.progress.say(
                f"{totals.proposed:,} programs in {duration(totals.elapsed)} have spent the "
                "budget, which counts from the start of the run"
            )
            return
        self._restore({each.proposed: each for each in races if not each.closing})
        self._compile()
        self._began = time.monotonic() - totals.elapsed
        while self._pending or not self._is_spent(self._evolution.proposed, self._elapsed()):
            self._turn()
        if self._config.search.heat:
            self._race(closing=True)
        if self._budget.minutes and self._elapsed() >= 60 * self._budget.minutes:
            # Time may run out just after a commit, and a resume must not then propose more.
            totals.elapsed = self._elapsed()
            self._lab.store.put(totals)
        self._lab.progress.settle()

    def _turn(self) -> None:
        if not self._pending and self._evolution.awaits_race():
            self._go_on_from(self._race())
        more_to_propose, cache = self._propose(), self._lab.cache
        committed = self._commit()
        # Waiting is wrong only while a worker is idle and there may be a child to give it.
        could_feed = (more_to_propose or committed) and cache.running < self._lab.pool.capacity
        if cache.running and not could_feed:
            deque(cache.collect(), maxlen=0)
        self._show()
        self._warn_if_narrow()

    def _warn_if_narrow(self) -> None:
        """At every turn, since a cluster may grow at any time."""
        workers, search = self._lab.pool.size, self._config.search
        key = "heat" if search.heat and search.heat < 4 * search.lookahead else "lookahead"
        width = min(search.lookahead, (search.heat or math.inf) / 4)
        busy, preset, needed = (
            f"{workers} workers",
            "cluster",
            _QUEUED_PER_WORKER * workers * (workers > 1),
        )
        if self._lab.pool.is_on:
            busy, preset, needed = "a GPU", "gpu", BUNDLE // 4
        if not self._warned and width < needed:
            self._warned = True
            self._lab.progress.say(
                f"search.{key} = {getattr(search, key)} is too narrow to keep {busy} busy; "
                f"the {preset} preset has a wide one"
            )

    def _compile(self) -> None:
        """Each task on a worker of its own, where the first child would take them in turn."""
        start, firsts = restore(self._record.starts[0]), {t.task: t for t in self._record.terms}
        trials = (replace(self._assessor.trial(t, start, 1), probe=1) for t in firsts.values())
        if self._assessor.widest and self._lab.pool.size > 1 and not self._lab.pool.is_on:
            self._lab.progress.show("compiling")
            self._lab.gather([partial(jobs.train, self._lab.handles[t.task], t) for t in trials])

    def _race(self, *, closing: bool = False) -> Race:
        entrants, totals = self._evolution.entrants(closing=closing), self._totals
        found = self._course.race(self._assessor, entrants, totals.proposed, closing=closing)
        found = replace(found, elapsed=self._elapsed())
        totals.best, totals.best_fitness = found.leaders[0].child, found.leaders[0].rating
        if totals.best_fitness is None:  # All diverged, and the search goes back to its start.
            start = self._member(0).assessment.fitness
            totals.best, totals.best_fitness = None if start is None else 0, start
        totals.elapsed = found.elapsed
        children.add_race(self._lab.store, found, totals)
        return found

    def _go_on_from(self, won: Race) -> None:
        def member(leader: Leader) -> Member:
            genome = self._member(leader.child).genome
            return Member(leader.child, genome, leader.assessment, leader.rating, leader.races)

        self._assessor, self._heat_began = replace(self._assessor, terms=won.terms), won.proposed
        self._evolution.go_on_from(list(map(member, won.leaders)))

    def _restore(self, races: Mapping[int, Race]) -> None:
        """Go through the stored children as if they were proposed and trained again."""
        member = lru_cache(maxsize=4096)(self._member)
        for child in children.select(self._lab.store):
            if child.id in races and self._evolution.awaits_race():
                self._go_on_from(races[child.id])
            if not self._evolution.is_ready() or child.id != self._evolution.proposed:
                break
            self._evolution.expect(trained=bool(child.assessment))
            self._highest = child.fitness or 0.0 if child.champion else self._highest
            assessment = child.assessment or member(child.same_as or 0).assessment
            self._evolution.tell(Member(child.id, child.source, assessment))
        if self._evolution.proposed != self._totals.proposed:
            raise self._lab.store.damaged("it lacks some children")

    def _member(self, number: int) -> Member:
        for child in children.select(self._lab.store, "WHERE id = ?", number):
            if child.assessment or (child.same_as is not None and child.same_as < number):
                assessment = child.assessment or self._member(child.same_as or 0).assessment
                return Member(number, child.source, assessment)
        raise self._lab.store.damaged("it lacks some children")

    def _propose(self) -> bool:
        """Propose what can be, and say whether only the turn's end stopped that."""
        evolution, cache = self._evolution, self._lab.cache
        for _ in range(_PROPOSALS_PER_TURN):
            full = cache.running >= _QUEUED_PER_WORKER * self._lab.pool.capacity
            if full or self._is_spent(evolution.proposed, self._elapsed()):
                return False
            if not evolution.is_ready():
                return False
            retried = self._retries.popleft() if self._retries else None
            proposal = evolution.ask() if retried is None else self._again(retried)
            # A result holds for one heat's seeds, and shuts nothing out of a later round.
            heat = evolution.heat_of(proposal.id)
            key = fingerprint(proposal.program) + f" {heat}" * bool(heat)
            known = cache.find(key, partial(children.original, self._lab.store, key))
            answer = known or cache.start(key, self._job(proposal))
            evolution.expect(trained=not known)
            self._pending.append(_Pending(proposal, key, not known, answer, retried))
        return True

    def _again(self, number: int) -> Proposal:
        lost = children.child(self._lab.store, number)
        parent = None if lost.parent is None else self._member(lost.parent)
        return Proposal(self._evolution.proposed, parent, lost.mutation, lost.program())

    def _job(self, proposal: Proposal) -> Job:
        parent = proposal.parent.assessment if proposal.parent else None
        model = parent if parent and parent.outcome == "ok" else None
        match = proposal.mutation not in OF_THE_FRAME
        begin = partial(self._assessor.assess, prune(proposal.program), model, proposal.pace, match)
        return partial(jobs.run, self._lab.handles, begin)

    def _commit(self) -> int:
        batch = []
        while self._pending and self._pending[0].answer.result:
            batch.append(self._settle(*self._pending.popleft()))
            self._totals.count(batch[-1])
        if batch:
            children.append(self._lab.store, batch, self._totals)
            self._lab.note_processors()
        for child in batch:
            if child.outcome not in ("cached", "failed"):
                self._lab.cache.release(child.key)
        return len(batch)

    def _settle(
        self, proposal: Proposal, key: str, is_new: bool, answer: Answer, retried: int | None
    ) -> Child:
        program = proposal.program
        if retried is not None:
            del self._totals.failures[retried]
        if isinstance(lost := answer.result, MachineError):
            if not proposal.parent:
                raise MachineError(f"a run of the warm start: {lost}")
            self._totals.failures[proposal.id] = str(lost)
            answer.result = Assessment("failed", program.lr)
        if is_new:  # Children are settled in order, so this comes before any of its copies.
            answer.result = proposal.id, answer.result
        original, assessment = answer.result
        if self._space.framed:
            program = with_rate(program, assessment.lr)
        self._evolution.tell(Member(proposal.id, program, assessment))
        fitness, live = assessment.fitness, prune(program)
        only_races_count = self._config.search.heat and self._evolution.heat_of(proposal.id)
        is_champion = not only_races_count and fitness is not None and fitness > self._highest
        self._highest = fitness or 0.0 if is_champion else self._highest
        return Child(
            id=proposal.id,
            parent=proposal.parent.id if proposal.parent else None,
            mutation=proposal.mutation,
            outcome=assessment.outcome if is_new else "cached",
            same_as=None if is_new else original,
            key=key,
            fingerprint=key.split()[0] if program is proposal.program else fingerprint(live),
            fitness=fitness,
            statements=len(program.statements),
            live=len(live.statements),
            state=self._state_of(live),
            champion=is_champion,
            elapsed=self._elapsed(),
            assessment=assessment if is_new else None,
            source=program.stored,
        )

    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _is_spent(self, proposed: int, elapsed: float) -> bool:
        """A heat has at least one child, so that no two races share their seeds."""
        has_begun = proposed > self._heat_began
        return self._progress(proposed, elapsed) >= 1 and has_begun and not self._retries

    def _progress(self, proposed: int, elapsed: float) -> float:
        programs, minutes = self._budget.programs, self._budget.minutes
        return max(proposed / programs if programs else 0, elapsed / 60 / minutes if minutes else 0)

    def _show(self) -> None:
        totals, elapsed = self._totals, self._elapsed()
        if totals.proposed and elapsed:
            best = "none" if totals.best_fitness is None else f"{totals.best_fitness:+.3f}"
            left = elapsed * max(1 / self._progress(totals.proposed, elapsed) - 1, 0)
            self._lab.progress.show(
                f"{totals.proposed:,} programs, {totals.proposed / elapsed:.1f}/s, "
                f"{totals.cached / totals.proposed:.0%} cache hits, "
                f"best {best} against tuned AdamW, {duration(left)} left"
            )
