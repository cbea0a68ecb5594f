"""What keeps a search that ends by itself cheap: a trial goes on only while it promises more than is known already.

A trial that is one step from an earlier one has seen the same images and noise, and draws on the same seeds. So a short
run shows what that step does about as well as a whole one, by benchmarks/hard/cheap_trials.py.
"""

from collections.abc import Sequence

from search.strategy.attempts import CLEARLY, Attempt, best_of
from search.strategy.baseline_ceiling import has_outtrained
from search.strategy.likely_gains import shows_early, shows_in_the_score
from search.strategy.scaling import are_alike_in_rate, changed_keys
from search.sweep_file.space import shown

_RATE = "learning_rate"
_LIKE_RATES = 1.3  # times apart; a rate that was carried to another batch or rank has been rounded


def reason_to_keep_it_short(attempt: Attempt, others: Sequence[Attempt], is_a_rung: bool) -> str | None:
    """Why a trial should stop at its first look or at a rung, by what the trials that have ended show."""
    ended = [other for other in others if other.has_ended]
    one_step_away = [other for other in ended if _is_one_step_from(attempt, other, is_a_rung)]
    if earlier := best_of(other for other in one_step_away if other.shows_a_gain_at(attempt.images)):
        if _has_shown_enough(attempt, earlier, is_a_rung):
            return _no_better_than(attempt, earlier)
    elif (earlier := best_of(one_step_away)) and not is_a_rung and _is_no_better_by_the_score(attempt, earlier):
        return (
            f"It was too soon for pictures to tell. {_no_better_than(attempt.by_its_score(), earlier.by_its_score())}"
        )
    baseline = next((other for other in ended if other.is_baseline), None)
    if is_a_rung and baseline and has_outtrained(attempt, baseline) and attempt.gain <= baseline.gain:
        return (
            f"It had been trained harder than the baseline by {attempt.images:,} images, and drew no better: its "
            f"quality was {attempt.figure_at(attempt.best_images)}, against {baseline.figure_at(baseline.best_images)}."
        )
    return None


def _no_better_than(attempt: Attempt, earlier: Attempt) -> str:
    """Says how a trial did beside the earlier one that it is a step from."""
    keys = changed_keys(attempt.recipe, earlier.recipe) or [_RATE]
    change, before = (", ".join(shown(getattr(each.recipe, key)) for key in keys) for each in (attempt, earlier))
    images = _images_to_match(attempt, earlier)
    later = f", at {images:,} images" if images != attempt.images else ""
    return (
        f"With {' and '.join(keys)} {change}, its {attempt.objective.measure} at {attempt.images:,} images was "
        f"{attempt.figure_at(attempt.images)}. To go on, it had to clearly beat the {earlier.figure_at(images)} "
        f"of the same recipe with {before}{later}."
    )


def _is_no_better_by_the_score(attempt: Attempt, earlier: Attempt) -> bool:
    """Whether the score can stand in for pictures that show nothing yet, and neither puts the trial ahead."""
    images, own, other = attempt.images, attempt.by_its_score(), earlier.by_its_score()
    if not all(map(shows_in_the_score, changed_keys(attempt.recipe, earlier.recipe))):
        return False
    if not other.shows_a_gain_at(images) or attempt.shows_a_gain_at(images):
        return False
    return not own.lead_over(other, images, images).is_measurable


def _has_shown_enough(attempt: Attempt, earlier: Attempt, is_a_rung: bool) -> bool:
    """Whether a trial needn't go on, either to pass an earlier one or to show why that one is better."""
    lead = attempt.lead_over(earlier, attempt.images, _images_to_match(attempt, earlier))
    # Learning the background does its harm slowly, and sparing it is often the very reason for a win.
    if not is_a_rung and earlier.recipe.learns_the_subject_alone and not attempt.recipe.learns_the_subject_alone:
        return lead.size < -CLEARLY * lead.noise
    return not lead.is_measurable


def _images_to_match(attempt: Attempt, earlier: Attempt) -> int:
    """The earlier trial's checkpoint that a trial must beat. A higher rate is always ahead at the same images."""
    if changed_keys(attempt.recipe, earlier.recipe) or attempt.recipe.learning_rate < earlier.recipe.learning_rate:
        return attempt.images
    as_far = attempt.images * attempt.recipe.learning_rate / earlier.recipe.learning_rate
    return min(earlier.costs, key=lambda images: abs(images - as_far))


def _is_one_step_from(attempt: Attempt, other: Attempt, is_a_rung: bool) -> bool:
    """Whether a trial is one step from another, of a kind whose effect shows by the images that it has reached."""
    keys = changed_keys(attempt.recipe, other.recipe)
    if attempt.images not in other.costs:
        return False
    if not keys:
        # A lower rate starts behind, and may yet pass one that is too high to last. The score is precise enough to
        # be worth settling the rate further, so ASHA alone decides there.
        may_yet_pass = other.has_overshot and other.recipe.learning_rate > attempt.recipe.learning_rate
        return is_a_rung and attempt.objective.by_pictures and not may_yet_pass
    is_one_step = len(keys) == 1 or keys == ["beta1", "beta2"]
    return is_one_step and all(map(shows_early, keys)) and are_alike_in_rate(attempt.recipe, other.recipe, _LIKE_RATES)
