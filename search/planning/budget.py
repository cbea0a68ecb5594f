"""How long a sweep's trials train, and where they are scored and compared. All lengths are in images seen."""

import math

from search.planning.settled import Settled
from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import AUTO
from trainable.config import MAX_IMAGES, Budget
from trainable.data.dataset import Dataset
from trainable.models.source import ModelSource

_LONGEST_EPOCH = 12_800  # images that a default length grows to, so that each is seen once
_FEWEST_STEPS = 16  # in a default length
_USUAL_CHECKPOINTS = 4
_FIRST_LOOK = 1 / 9  # of a trial's length
_FEWEST_STEPS_TO_A_LOOK = 10


def plan_budget(file: SweepFile, model: ModelSource | None, dataset: Dataset | None, settled: Settled) -> Budget:
    """Takes each length from the file, or else from the stored budget, or else works out a default.

    A default stays once a sweep has started on it, since otherwise a wider space could move the rungs.
    The model or the data is None if it couldn't be read, and then the budget only serves to find further mistakes.
    """
    search, stored = file.search, settled.budget
    max_images, min_images, validate_every = search.max_images, search.min_images, search.validate_every
    if not max_images and search.epochs and dataset:
        max_images = min(MAX_IMAGES, math.ceil(search.epochs * dataset.epoch))
    if stored:
        min_images = min_images or stored.min_images
        validate_every = validate_every or stored.validate_every
        if not settled.length_was_set:
            max_images = max_images or stored.max_images

    max_images = max_images or _default_length(file, model, dataset)
    min_images = min_images or _default_first_rung(file, max_images)
    validate_every = validate_every or min_images * math.ceil(max_images / min_images / _USUAL_CHECKPOINTS)
    return Budget(
        max_images=max_images,
        min_images=min_images,
        reduction_factor=search.reduction_factor,
        validate_every=validate_every,
        noise_levels=search.noise_levels,
        checkpoint_gap=stored.checkpoint_gap if stored else 0,
    )


def first_look(file: SweepFile, budget: Budget, settled: Settled) -> int:
    """The length of a short trial, or 0 if the sweep has none.

    Where pictures decide, the first rung comes late, so a search that ends by itself takes a look before that.
    """
    search = file.search
    if search.first_look is not None:
        return search.first_look
    if settled.budget:
        return settled.budget.first_look
    is_guided = search.trials == AUTO and search.scheduler == "guided"
    if not (file.objective.by_pictures and file.space and is_guided and budget.rungs):
        return 0
    batch = _largest_batch(file)
    wanted = max(_FIRST_LOOK * budget.max_images, 2 * _longest_warmup(file, budget.max_images))
    images = batch * round(wanted / batch)
    is_worth_taking = _FEWEST_STEPS_TO_A_LOOK * batch <= images <= budget.rungs[0] / 2
    return images if is_worth_taking else 0


def _default_length(file: SweepFile, model: ModelSource | None, dataset: Dataset | None) -> int:
    """The family's usual length, or more where an epoch, the batch or the warm-up needs it."""
    usual = _LONGEST_EPOCH
    if model and dataset:
        usual = max(model.family.usual_images, min(dataset.epoch, _LONGEST_EPOCH))
    batch, warmup = _largest_batch(file), max(file.values_of("warmup_images"))
    return _in_whole_batches(max(usual, _FEWEST_STEPS * batch, _USUAL_CHECKPOINTS * warmup), batch)


def _default_first_rung(file: SweepFile, length: int) -> int:
    """Where trials are first compared, which is never before the first step or the end of a warm-up."""
    if not file.space:  # a single recipe has no rung, so this is only its first checkpoint
        rung = length / _USUAL_CHECKPOINTS
    elif file.objective.by_pictures:  # pictures are dear, and tell little very early
        rung = length / file.search.reduction_factor
    else:
        rung = length / file.search.reduction_factor**2
    batch = _largest_batch(file)
    earliest = max(batch, *file.values_of("warmup_images"), _longest_warmup(file, length))
    return min(length, _in_whole_batches(max(rung, earliest), batch))


def _largest_batch(file: SweepFile) -> int:
    return max(file.values_of("batch_size"))


def _longest_warmup(file: SweepFile, length: int) -> int:
    return file.slowest_to_warm_up(length).warmup_of(length)


def _in_whole_batches(images: float, batch: int) -> int:
    return math.ceil(images / batch) * batch
