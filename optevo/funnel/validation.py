"""From a search to its contestants: finalists chosen on a larger task, and then simplified."""

from dataclasses import replace

from optevo.configs.schema import Config
from optevo.funnel.finalists import Selection, larger_tasks, select
from optevo.funnel.record import Contestant
from optevo.store import children
from optevo.store.database import Store
from optevo.studies.simplification import Simplification, simplify
from optevo.training.procedure import Procedure
from optevo.workers.lab import Lab


def finalists(lab: Lab, searched: Store, config: Config) -> list[Contestant]:
    """Simplified before the funnel, so that what is validated is what a user is given."""
    stored = searched.get("selection", Selection)
    if stored and stored.proposed == children.totals(searched).proposed:
        return stored.finalists
    lab.prepare([*config.search.tasks, *config.search.guards, *larger_tasks(config)[0]])
    selection = lab.run(select(lab, searched, config), "finalists")
    steps: dict[str, Simplification] = {}
    if config.finalists.simplify:
        steps = lab.run(_simplify_all(lab, config, selection.finalists), "simplify")
        shorter = [replace(each, source=steps[each.name].source) for each in selection.finalists]
        selection = replace(selection, finalists=shorter)
    if searched is lab.store:
        lab.store.put(selection=selection, simplifications=steps)
    return selection.finalists


def _simplify_all(
    lab: Lab, config: Config, found: list[Contestant]
) -> Procedure[dict[str, Simplification]]:
    tasks, guards = config.search.tasks, config.search.guards
    done = yield [simplify(lab, each.program(), tasks, config.seed, guards) for each in found]
    return {each.name: result for each, result in zip(found, done, strict=True)}
