"""Runs an evolution on the workers, and commits its children to the store in order."""

import math
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from optevo.configs.schema import Config, Search
from optevo.dsl.analysis.fingerprint import fingerprint
from optevo.dsl.analysis.measures import state_size
from optevo.dsl.analysis.prune import prune
from optevo.dsl.parsing.parser import parse
from optevo.dsl.program import Program
from optevo.errors import InputError
from optevo.search.assessment import Assessor
from optevo.search.baseline import Groundwork, groundwork
from optevo.search.cache import Cache
from optevo.search.evolution import Evolution, Member, Proposal
from optevo.search.genome import from_tuned, with_rate
from optevo.search.mutator import OF_THE_FRAME, check_mutations
from optevo.search.space import Space, allowed_ops
from optevo.store import children
from optevo.store.children import Assessment, Child
from optevo.workers import settings
from optevo.workers.lab import Lab
from optevo.workers.pool import Lost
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
    lab.prepare(search.all_tasks)
    ground = lab.store.get("groundwork", Groundwork)
    if not ground:
        # Tuning takes a while and changes little but numbers, so most faults show before it.
        given = [settings.program(config, name) for name in search.warm_start]
        starts = [from_tuned(each, 0) if search.tune_start else each for each in given]
        _check_starts(search, Space.of(search, lab.facts[search.tasks[0]].tensors), starts)
        ground = lab.run(groundwork(lab, config), "baseline")
        lab.store.put(groundwork=ground)
    Driver(lab, config, ground).run()


def _check_starts(search: Search, space: Space, starts: Sequence[Program]) -> None:
    for name, start in zip(search.warm_start, starts, strict=True):
        if fault := space.fault(start):
            raise InputError(f"search.warm_start: {name} is outside the search space: {fault}")


class Driver:
    def __init__(self, lab: Lab, config: Config, ground: Groundwork) -> None:
        self._lab, self._budget, search = lab, config.budget, config.search
        starts = [parse(text) for text in ground.starts]
        self._space = Space.of(search, lab.facts[search.tasks[0]].tensors, starts)
        _check_starts(search, self._space, starts)
        self._lookahead, self._warned = search.lookahead, False
        self._evolution = Evolution(search, config.seed, self._space, starts)
        self._assessor = Assessor(search, ground.stages, lab.handles)
        self._cache = Cache(len(starts) if search.selective else math.inf)
        self._totals = children.totals(lab.store)
        self._pending: deque[tuple[Proposal, str, bool]] = deque()
        self._results: dict[int, Assessment | Lost] = {}
        self._in_flight = 0
        self._began = time.monotonic()

    def run(self) -> None:
        totals = self._totals
        if self._is_spent(totals.proposed, totals.elapsed):
            self._lab.progress.say(
                f"{totals.proposed:,} programs in {duration(totals.elapsed)} have spent the "
                "budget, which counts from the start of the run"
            )
            return
        self._restore()
        self._began = time.monotonic() - totals.elapsed
        while self._pending or not self._is_spent(self._evolution.proposed, self._elapsed()):
            self._turn()
        if self._budget.minutes and self._elapsed() >= 60 * self._budget.minutes:
            # Time may run out just after a commit, and a resume must not then propose more.
            totals.elapsed = self._elapsed()
            children.append(self._lab.store, [], totals)
        self._lab.progress.settle()

    def _turn(self) -> None:
        more_to_propose = self._propose()
        committed = self._commit()
        # Waiting is wrong only while a worker is idle and there may be a child to give it.
        could_feed = (more_to_propose or committed) and self._in_flight < self._lab.pool.size
        if self._in_flight and not could_feed:
            for number, result in self._lab.pool.collect():
                self._results[number] = result
                self._in_flight -= 1
        self._show()
        workers = self._lab.pool.size  # A cluster may grow at any time.
        if not self._warned and workers > 1 and self._lookahead < _QUEUED_PER_WORKER * workers:
            self._warned = True
            self._lab.progress.say(
                f"search.lookahead = {self._lookahead} is too narrow to keep {workers} workers "
                "busy; the cluster preset has a wide one"
            )

    def _restore(self) -> None:
        """Go through the stored children as if they were proposed and trained again."""
        for child in children.select(self._lab.store):
            in_turn = self._evolution.is_ready() and child.id == self._evolution.proposed
            if not in_turn or not (child.assessment or child.key in self._cache):
                raise self._lab.store.damaged("it lacks some children")
            self._evolution.expect(trained=bool(child.assessment))
            if child.assessment:
                self._cache.fill(child.key, child.id, child.assessment)
            assessment = child.assessment or self._cache.original(child.key)[1]
            self._evolution.tell(Member(child.id, child.source, assessment))
        if self._evolution.proposed != self._totals.proposed:
            raise self._lab.store.damaged("it lacks some children")

    def _propose(self) -> bool:
        """Propose what can be, and say whether only the turn's end stopped that."""
        evolution = self._evolution
        for _ in range(_PROPOSALS_PER_TURN):
            full = self._in_flight >= _QUEUED_PER_WORKER * self._lab.pool.size
            if full or self._is_spent(evolution.proposed, self._elapsed()):
                return False
            if not evolution.is_ready():
                return False
            proposal = evolution.ask()
            key = fingerprint(proposal.program)
            is_new = self._cache.claim(key, proposal.id)
            evolution.expect(trained=is_new)
            self._pending.append((proposal, key, is_new))
            if is_new:
                self._submit(proposal)
        return True

    def _submit(self, proposal: Proposal) -> None:
        parent = proposal.parent.assessment if proposal.parent else None
        model = parent if parent and parent.outcome == "ok" else None
        match = proposal.mutation not in OF_THE_FRAME
        job = partial(self._assessor.assess, prune(proposal.program), model, proposal.pace, match)
        self._lab.pool.submit(proposal.id, job)
        self._in_flight += 1

    def _commit(self) -> int:
        batch = []
        while self._pending and (
            not self._pending[0][2] or self._pending[0][0].id in self._results
        ):
            batch.append(self._settle(*self._pending.popleft()))
            self._totals.count(batch[-1])
        if batch:
            children.append(self._lab.store, batch, self._totals)
        return len(batch)

    def _settle(self, proposal: Proposal, key: str, is_new: bool) -> Child:
        program, same_as = proposal.program, None
        if is_new:
            result = self._results.pop(proposal.id)
            assessment = Assessment("failed", program.lr) if isinstance(result, Lost) else result
            self._cache.fill(key, proposal.id, assessment)
        else:
            same_as, assessment = self._cache.original(key)
        if self._space.framed:
            program = with_rate(program, assessment.lr)
        self._evolution.tell(Member(proposal.id, program, assessment))
        fitness, best, live = assessment.fitness, self._totals.best_fitness, prune(program)
        return Child(
            id=proposal.id,
            parent=proposal.parent.id if proposal.parent else None,
            mutation=proposal.mutation,
            outcome=assessment.outcome if is_new else "cached",
            same_as=same_as,
            key=key,
            fingerprint=key if program is proposal.program else fingerprint(live),
            fitness=fitness,
            statements=len(program.statements),
            live=len(live.statements),
            state=state_size(live, self._space.tensors),
            champion=fitness is not None and (best is None or fitness > best),
            elapsed=self._elapsed(),
            assessment=assessment if is_new else None,
            source=str(program),
        )

    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _is_spent(self, proposed: int, elapsed: float) -> bool:
        return self._progress(proposed, elapsed) >= 1 and proposed > 0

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
