"""Which of the searched keys mattered.

It is a random forest's permutation importance. Optuna's own need more trials than a sweep has: with a dozen, its fANOVA
and its default blame a key that has no effect two to four times as often.
"""

import math
from collections.abc import Sequence

import numpy as np

from search.store.records import Record
from search.store.results import Results
from search.strategy.attempts import Attempt
from trainable.messages import UNFINISHED

MATTERS = 0.1  # a key's share of the importance
_MIN_TRIALS = 12


def importance(results: Results) -> dict[str, float] | None:
    """Each key's part in explaining the order of trials at the first checkpoint, or None with too few to tell.

    Final scores would mostly measure how long ASHA let a trial run. Trials that diverged before then rank last.
    """
    first_checkpoint, keys = results.manifest.budget.checkpoints[0], results.varied_keys
    records, costs = [], []
    for record in results.searched:
        cost = Attempt.of(record).best_cost_by(first_checkpoint)
        if record.status not in UNFINISHED and (cost is not None or record.status == "diverged"):
            records.append(record)
            costs.append(math.inf if cost is None else cost)
    if not any(map(math.isfinite, costs)):  # as when only an earlier judge saw that checkpoint
        return None
    if len(keys) < 2 or len(records) < max(_MIN_TRIALS, 2 * len(keys)):
        return None

    from sklearn.ensemble import RandomForestRegressor  # slow to import
    from sklearn.inspection import permutation_importance

    inputs, outcome = np.column_stack([_column(records, key) for key in keys]), _ranks(costs)
    forest = RandomForestRegressor(64, min_samples_leaf=2, random_state=0).fit(inputs, outcome)
    drops = permutation_importance(forest, inputs, outcome, random_state=0).importances_mean.clip(0)
    if drops.sum() == 0:
        return None
    parts = zip(keys, (drops / drops.sum()).tolist(), strict=True)
    return dict(sorted(parts, key=lambda key_and_part: -key_and_part[1]))


def _column(records: list[Record], key: str) -> np.ndarray:
    """Each trial's value of a key, as its rank among them."""
    column = _ranks([getattr(record.recipe, key) for record in records]).astype(float)
    if key == "learning_rate":  # which is high or low only for its optimizer
        optimizers = np.array([record.recipe.optimizer for record in records])
        for optimizer in set(optimizers):
            rates = column[optimizers == optimizer].tolist()
            column[optimizers == optimizer] = (_ranks(rates) + 0.5) / len(set(rates))
    return column


def _ranks(values: Sequence[object]) -> np.ndarray:
    """Equal values get one rank. Any that aren't numbers are ranked as text."""
    are_numbers = all(isinstance(value, int | float) for value in values)
    return np.unique(np.array(values if are_numbers else [str(value) for value in values]), return_inverse=True)[1]
