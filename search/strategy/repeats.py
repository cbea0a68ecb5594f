"""`search.confirm`: which of the best recipes is retrained next, on another seed."""

from search.config.schema import Search
from search.strategy.verdict import Verdict
from trainable.config import Recipe
from trainable.data.order import seed_of


def next_repeat(verdict: Verdict, search: Search) -> tuple[Recipe, int] | None:
    """Its recipe, and the trial that it repeats."""
    completed = [each for each in verdict.ranking if each.first.status == "completed"]
    for finalist in sorted(completed, key=lambda each: (each.first.cost, each.trial))[: search.confirm]:
        if len(finalist.repeats) < search.confirm_seeds:
            seed = seed_of(search.seed, 1 + len(finalist.repeats))  # the same for each, so they stay paired
            return finalist.first.recipe.model_copy(update={"seed": seed}), finalist.trial
    return None
