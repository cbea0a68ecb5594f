"""What a caller of `search.run` may bring of Tune's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray.tune import Callback
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import SearchAlgorithm, Searcher


@dataclass(frozen=True)
class OwnParts:
    """A user's searcher and scheduler, which replace the ones that the sweep names, and their callbacks."""

    searcher: "Searcher | SearchAlgorithm | None" = None
    scheduler: "TrialScheduler | None" = None
    callbacks: "Sequence[Callback]" = ()
