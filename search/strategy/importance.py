"""Which of the searched keys mattered."""

import numpy as np

from search.store.records import Results
from search.strategy.attempts import Attempt
from trainable.messages import UNFINISHED

FEWEST_FOR_IMPORTANCE = 12


def importance(results: Results) -> dict[str, float] | None:
    """Each key's share in explaining the order of trials at the first rung, or None with too few to tell.

    Final scores would mostly measure how long ASHA let a trial run. Trials that diverged before the rung rank last.
    """
    rung, keys = results.manifest.budget.checkpoints[0], results.varied_keys
    ended = [record for record in results.searched if record.status not in UNFINISHED]
    scored = [
        (record, np.inf if (best := Attempt.of(record).best_score_by(rung)) is None else best)
        for record in ended
        if record.evaluations or record.status == "diverged"
    ]
    if len(keys) < 2 or len(scored) < max(FEWEST_FOR_IMPORTANCE, 2 * len(keys)):
        return None
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    def ranks(values: list[object]) -> np.ndarray:
        numeric = all(isinstance(value, int | float) for value in values)
        return np.unique(np.array(values) if numeric else np.array(list(map(str, values))), return_inverse=True)[1]

    inputs = np.column_stack([ranks([getattr(record.recipe, key) for record, _ in scored]) for key in keys]).astype(
        float
    )
    optimizers = np.array([record.recipe.optimizer for record, _ in scored])
    for name in set(optimizers) if "learning_rate" in keys else ():  # a rate is high or low only for its optimizer
        place = optimizers == name, keys.index("learning_rate")
        inputs[place] = (ranks(inputs[place].tolist()) + 0.5) / len(set(inputs[place]))
    outcome = ranks([score for _, score in scored])
    forest = RandomForestRegressor(64, min_samples_leaf=2, random_state=0).fit(inputs, outcome)
    drops = permutation_importance(forest, inputs, outcome, random_state=0).importances_mean.clip(0)
    if drops.sum() == 0:
        return None
    return dict(sorted(zip(keys, (drops / drops.sum()).tolist(), strict=True), key=lambda item: -item[1]))
