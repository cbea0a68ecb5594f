"""What the verdict says of the search itself: which keys mattered, what wasn't tried, and why it ended."""

from collections.abc import Iterator

from search.output.advice import Finding, again, more_trials
from search.output.wording import figure
from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from search.strategy.importance import MATTERS, importance
from search.sweep_file.space import shown
from search.verdict.effects import Effect, effects, searched_keys, untried_keys
from trainable.phrases import counted, listed


def search_findings(results: Results) -> Iterator[Finding]:
    """The findings on a search that is over."""
    leader = best_of(map(Attempt.of, results.searched))
    untried = untried_keys(results) if leader else []
    if leader:
        yield from _keys(results, untried)
    if ending := _ending(results, leader, untried):
        left_out = f" It didn't test {listed(untried, 'or')}." if untried else ""
        yield Finding(f"{ending.text}{left_out}", ending.action)


def _ending(results: Results, leader: Attempt | None, untried: list[str]) -> Finding | None:
    """Why the search ended, and how to go on. One that had the trials it was asked for needs no word."""
    manifest, ended = results.manifest, f"The search ended after {counted(len(results.searched), 'trial')}"
    go_on = f"To go on, {again(more_trials(results))}"
    if (manifest.ending == "no_time_for_more" or manifest.shortened_to) and (hours := results.search.max_hours):
        return _out_of_hours(results, hours)
    if manifest.ending == "nothing_to_gain" and leader:
        why = "no other rate or change is likely to gain more than can be measured"
        noise = f"about {figure(leader.noise, results.measure)} of {results.measure}"
        return Finding(f"{ended}, since {why}, which is {noise}.", go_on)
    if manifest.ending == "nothing_to_gain":
        return Finding(f"{ended}, since none of them improved on the base model.")
    if manifest.ending == "most_trials":
        return Finding(f"{ended}, which is the limit of search.trials: auto.", go_on)
    if manifest.ending == "no_new_recipe" and results.ends_by_itself:
        return Finding(f"{ended}, since the space holds no more recipes.")
    if untried and results.search.searcher != "grid" and manifest.ending is None:
        return Finding(f"{ended}.", go_on)
    return None


def _keys(results: Results, untried: list[str]) -> Iterator[Finding]:
    """A finding for each key that was varied."""
    varied_alone = list(effects(results))
    for effect in varied_alone:
        verdict = "mattered" if effect.is_measurable else "made no measurable difference"
        when = "" if effect.is_of_whole_trials or effect.other.cost is None else f"by {effect.images:,} images, "
        if results.manifest.race and effect.is_of_whole_trials:  # the table has the final round's values
            when = "before the final round, "
        outcomes = (_outcome(results, effect, attempt) for attempt in (effect.best, effect.other))
        yield Finding(f"{effect.key} {verdict}: {when}{', and '.join(outcomes)}.")
    known = {*untried, *(effect.key for effect in varied_alone)}
    if not (rest := [key for key in searched_keys(results) if key not in known]):
        return
    if (shares := importance(results)) is None:
        yield Finding(f"No two trials differ only in {listed(rest, 'or')}, so it isn't known what that changed.")
        return
    if mattered := [key for key in rest if shares[key] >= MATTERS]:
        yield Finding(f"Over all the trials, {listed(mattered)} mattered.")
    if idle := [key for key in rest if key not in mattered]:
        yield Finding(f"Over all the trials, {listed(idle)} made little difference.")


def _outcome(results: Results, effect: Effect, attempt: Attempt) -> str:
    value, cost = shown(getattr(attempt.recipe, effect.key)), effect.cost_of(attempt)
    if cost is None:
        return f"{value} diverged"
    measure = f"a {results.measure} of " if attempt is effect.best else ""
    return f"{value} had {measure}{figure(attempt.value_of(cost), results.measure)}"


def _out_of_hours(results: Results, hours: float) -> Finding:
    manifest, searched = results.manifest, len(results.searched)
    spent = manifest.seconds / 3600
    if results.ends_by_itself:
        length = manifest.shortened_to or manifest.budget.max_images
        enough = 2 * max(hours, spent) * manifest.budget.max_images / length
        did = f"ran {counted(searched, 'trial')}"
        if manifest.shortened_to:
            did += f" of {length:,} images, and not {manifest.budget.max_images:,}"
    else:
        enough = 1.5 * spent * manifest.planned_trials / searched
        did = f"searched {searched} of {manifest.planned_trials} trials"
    edit = {"search.max_hours": f"{max(hours + 0.1, enough):.2g}"}
    return Finding(f"To end inside search.max_hours, {hours:g}, it {did}.", f"For the rest, {again(edit)}")
