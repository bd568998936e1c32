"""What a config may hold. `presets/default.toml` has the defaults, and explains every key."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

BASELINE = "adamw"

Count = Annotated[int, Field(ge=1, le=10**9)]
Seeds = Annotated[int, Field(ge=1, le=100)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Names = Annotated[list[str], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Budget(Section):
    """Evolution stops at whichever limit it meets first."""

    minutes: Positive | None = None
    programs: Count | None = None


class Workers(Section):
    cpus: Positive
    gpus: NonNegative | None = None
    job_timeout: Positive


class Search(Section):
    tasks: Names
    seeds: Seeds
    lengths: Annotated[list[Annotated[int, Field(ge=1, le=1000)]], Field(min_length=1)]
    guard_tasks: list[str]
    final_tasks: list[str]
    objective: Literal["time", "steps"]
    timed_on: list[str]
    max_cost: Positive | Literal[False]
    warm_start: Names
    parts: list[str]
    tune_start: bool
    ops: Names
    exclude_ops: list[str]
    custom_ops: str
    max_slots: Annotated[int, Field(ge=0, le=16)]
    max_state: NonNegative
    max_statements: Annotated[int, Field(ge=1, le=1000)]
    mutations: dict[str, NonNegative]
    population: Annotated[int, Field(ge=1, le=10**6)]
    tournament: Annotated[int, Field(ge=1, le=1000)]
    lookahead: Annotated[int, Field(ge=1, le=10**5)]
    heat: Count | Literal[False]
    leaders: Annotated[int, Field(ge=1, le=1000)]
    selective: bool
    match_scale: bool
    probe: bool
    hurdle: Positive | Literal[False]
    retune: Positive | Literal[False]
    length_penalty: NonNegative
    cost_penalty: NonNegative
    round_length: Count
    independent_rounds: Count

    @property
    def all_tasks(self) -> list[str]:
        return list(dict.fromkeys([*self.tasks, *self.final_tasks, *self.guards]))

    @property
    def guards(self) -> list[str]:
        """Those that do not already count in full. Without tuning there is no rate to judge at."""
        counted = self.tasks + self.final_tasks
        return [task for task in self.guard_tasks if self.tune_start and task not in counted]


class Finalists(Section):
    count: Count
    champions: Annotated[int, Field(ge=0, le=10**9)]
    simplify: bool


class Rung(Section):
    tasks: list[str]
    stretch: Count = 1
    seeds: Seeds = 6
    tuning_seeds: Annotated[int, Field(ge=0, le=100)] = 2
    tuning_trials: Annotated[int, Field(ge=3, le=200)] = 12
    longest: Annotated[int, Field(ge=1, le=64)] = 4


class Funnel(Section):
    references: list[str]
    up_to: Positive
    after_search: Positive
    tune_decay: bool
    tune_betas: bool
    margin: NonNegative
    rungs: dict[Annotated[str, Field(pattern=r"^[1-9][0-9]{0,11}$")], Rung]

    def ladder(self, up_to: float = float("inf")) -> list[tuple[int, Rung]]:
        """The rungs that have tasks, each with its scale, from the lowest."""
        scales = sorted(int(scale) for scale, rung in self.rungs.items() if rung.tasks)
        return [(scale, self.rungs[str(scale)]) for scale in scales if scale <= up_to]


class Sweep(Section):
    kind: Literal["batch", "sensitivity"]
    task: str
    programs: Names
    batch_sizes: list[Count] = []
    examples: Count | None = None


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    budget: Budget
    workers: Workers
    search: Search
    finalists: Finalists
    funnel: Funnel
    sweeps: list[Sweep] = []
    programs: dict[str, str] = {}

    @property
    def evolved_names(self) -> list[str]:
        return [BASELINE, *self.search.warm_start, *self.search.parts]

    @property
    def program_names(self) -> list[str]:
        swept = [name for sweep in self.sweeps for name in sweep.programs]
        return [*self.evolved_names, *self.funnel.references, *swept]

    @property
    def task_names(self) -> set[str]:
        on_rungs = [task for rung in self.funnel.rungs.values() for task in rung.tasks]
        swept = (sweep.task for sweep in self.sweeps)
        return {*self.search.all_tasks, *self.search.timed_on, *on_rungs, *swept}
