"""What `search.searcher` and `search.scheduler` name, or a user's own objects in their place."""

from collections.abc import Sequence

from ray import tune
from ray.tune import schedulers
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler
from ray.tune.search import BasicVariantGenerator, SearchAlgorithm, Searcher
from ray.tune.search.optuna import OptunaSearch

from search.planning.plan import Plan
from search.store.results import Results
from search.strategy.proposals import Guide
from search.strategy.tune.guided_asha import GuidedASHA
from search.strategy.tune.guided_search import GuidedSearch
from search.strategy.tune.param_space import param_space
from search.strategy.tune.stock_search import StockSearch
from search.strategy.tune_results import MODE, TIME
from trainable.data.order import seed_of
from trainable.errors import InputError

# These rewrite a trial as it runs, or reach into the searcher to do so.
_UNUSABLE = (
    schedulers.PopulationBasedTraining,
    schedulers.PopulationBasedTrainingReplay,
    schedulers.ResourceChangingScheduler,
    schedulers.HyperBandForBOHB,
)


def check_own(plan: Plan, searcher: object, scheduler: object, callbacks: Sequence[object]) -> None:
    """Refuses what a caller of `search.run` has passed, if it isn't Tune's or can't work in a sweep."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, tune.Callback) for callback in callbacks):
        raise InputError("`callbacks` takes a list of Tune's callbacks.")
    if searcher is not None and not isinstance(searcher, Searcher | SearchAlgorithm):
        raise InputError("`searcher` takes one of Tune's, such as OptunaSearch(). A name goes in search.searcher.")
    if searcher is not None and not plan.file.space:
        raise InputError("A searcher needs something to vary. Add a `space` to the sweep.")
    if scheduler is not None and not isinstance(scheduler, TrialScheduler):
        raise InputError("`scheduler` takes one of Tune's, such as ASHAScheduler(). A name goes in search.scheduler.")
    if isinstance(scheduler, _UNUSABLE):
        raise InputError(
            f"{type(scheduler).__name__} can't be used: a scheduler may stop or pause a trial, "
            "but not change its recipe, its resources or the searcher. Use ASHAScheduler or HyperBandScheduler."
        )


def make_searcher(
    plan: Plan, results: Results, own: Searcher | SearchAlgorithm | None, experiment: tune.Experiment
) -> Searcher:
    """The user's own searcher, or else the one that the sweep names."""
    space, search = plan.file.space, plan.file.search
    if own is not None:
        return StockSearch(own, plan, results, experiment, param_space(space), passes=None)
    if search.searcher == "guided" or not space:
        return GuidedSearch(Guide.of(plan), results)
    if search.searcher == "grid":
        grid = param_space(space, tune.grid_search)
        return StockSearch(BasicVariantGenerator(), plan, results, experiment, grid, passes=1)
    if search.searcher == "random":
        inner = BasicVariantGenerator(random_state=search.seed)
    else:
        inner = OptunaSearch(seed=seed_of(search.seed, len(results.records)))  # or a resumed one would start alike
    return StockSearch(inner, plan, results, experiment, param_space(space), passes=None)


def make_scheduler(plan: Plan, results: Results, own: TrialScheduler | None) -> TrialScheduler:
    """The user's own scheduler, or else the one that the sweep names, with the metric to minimise."""
    search, budget = plan.file.search, plan.budget
    if own is not None:
        scheduler = own
    elif search.scheduler == "guided":
        scheduler = GuidedASHA(results)
    elif search.scheduler == "asha":
        scheduler = ASHAScheduler(
            TIME, max_t=budget.max_images, grace_period=budget.min_images, reduction_factor=budget.reduction_factor
        )
    else:
        scheduler = FIFOScheduler()
    metric = None if scheduler.metric else plan.file.objective.steering_key
    scheduler.set_search_properties(metric, None if getattr(scheduler, "_mode", None) else MODE)
    return scheduler
