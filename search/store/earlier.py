"""`search.learn_from`: what other sweeps in the same results found."""

from collections.abc import Iterator

from search.config.plan import Plan
from search.store.locations import find_sweep
from search.store.results import Results
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.messages import UNFINISHED


def best_recipes(plan: Plan) -> Iterator[Recipe]:
    """The best recipe of each sweep that the plan learns from."""
    for name in plan.file.search.learn_from:
        try:
            yield _best_of(Results.open(find_sweep(name, plan.folder.parent)), plan)
        except InputError as error:
            problems = (problem._replace(key="search.learn_from") for problem in error.problems)
            raise plan.file.document.located(problems) from None


def _best_of(earlier: Results, plan: Plan) -> Recipe:
    name, file = earlier.manifest.name, plan.file
    unsafe = {record.repeat_of for record in earlier.records.values() if record.status == "diverged"}
    ended = [record for record in earlier.searched if record.status not in UNFINISHED and record.trial not in unsafe]
    best = min((record for record in ended if record.cost < 1), key=lambda record: record.cost, default=None)
    if file.search.searcher != "guided":
        raise InputError("only applies to searcher: guided. Remove one of them.")
    if best is None:
        raise InputError(
            f"no finished trial of {name} improved on its base model, so it has nothing to teach. Remove it."
        )
    if (earlier.manifest.family, best.recipe.method) != (plan.model.family.name, file.train.method):
        kind = f"method: {best.recipe.method} on a {earlier.manifest.family} model"
        raise InputError(f"{name} ran {kind}, whose rates say nothing about this sweep's. Remove it.")
    return best.recipe
