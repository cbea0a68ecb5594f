"""What `search.searcher` and `search.scheduler` name, or a user's own objects in their place."""

from collections.abc import Callable, Sequence

from ray import tune
from ray.tune import schedulers
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler
from ray.tune.search import BasicVariantGenerator, SearchAlgorithm, Searcher
from ray.tune.search.optuna import OptunaSearch

from search.config.plan import Plan
from search.strategy.proposals import Guide
from search.strategy.tune.guided_asha import GuidedASHA
from search.strategy.tune.guided_search import GuidedSearch
from search.strategy.tune.param_space import param_space
from search.strategy.tune.stock_search import StockSearch
from search.strategy.tune_results import MODE, TIME, steering_metric
from trainable.config import Budget
from trainable.data.order import seed_of
from trainable.errors import InputError

RecipeSearcher = GuidedSearch | StockSearch

_STOCK_SEARCHERS: dict[
    str, Callable[[int, int], Searcher | SearchAlgorithm]
] = {  # given the seed and the trials so far
    "tpe": lambda seed, tried: OptunaSearch(seed=seed_of(seed, tried)),
    "random": lambda seed, _: BasicVariantGenerator(random_state=seed),
    "grid": lambda *_: BasicVariantGenerator(),
}
_SCHEDULERS: dict[str, Callable[[Budget], TrialScheduler]] = {
    "guided": lambda budget: GuidedASHA(budget.max_images, budget.min_images, budget.reduction_factor),
    "asha": lambda budget: ASHAScheduler(
        TIME, max_t=budget.max_images, grace_period=budget.min_images, reduction_factor=budget.reduction_factor
    ),
    "none": lambda _: FIFOScheduler(),
}
# These rewrite a trial as it runs, or reach into the searcher to do so.
_UNUSABLE = (
    schedulers.PopulationBasedTraining,
    schedulers.PopulationBasedTrainingReplay,
    schedulers.ResourceChangingScheduler,
    schedulers.HyperBandForBOHB,
)


def check_own(plan: Plan, searcher: object, scheduler: object, callbacks: Sequence[object]) -> None:
    if not isinstance(callbacks, Sequence) or not all(isinstance(each, tune.Callback) for each in callbacks):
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
    plan: Plan, own: Searcher | SearchAlgorithm | None, experiment: tune.Experiment, tried: int
) -> RecipeSearcher:
    space, search = plan.file.space, plan.file.search
    if own is None and (search.searcher == "guided" or not space):
        guided = GuidedSearch(Guide.of(plan))
        guided.set_search_properties(steering_metric(search.objective), MODE, {})
        return guided
    inner = own or _STOCK_SEARCHERS[search.searcher](search.seed, tried)
    if search.searcher == "grid" and own is None:
        return StockSearch(inner, plan, experiment, param_space(space, tune.grid_search), samples=1)
    return StockSearch(inner, plan, experiment, param_space(space), samples=None)


def make_scheduler(plan: Plan, own: TrialScheduler | None) -> TrialScheduler:
    scheduler = own or _SCHEDULERS[plan.file.search.scheduler](plan.budget)
    scheduler.set_search_properties(
        None if scheduler.metric else steering_metric(plan.file.search.objective),
        None if getattr(scheduler, "_mode", None) else MODE,
    )
    return scheduler
