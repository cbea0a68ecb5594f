"""What each searched key did, in words."""

from collections.abc import Iterator

from search.output.advice import Finding
from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from search.sweep_file.space import shown
from search.verdict.decision import Verdict
from search.verdict.effects import KeyEffect, Outcome, key_effects, searched_keys, untried_keys
from search.verdict.race import veto_of
from search.verdict.rounds import judgements_in
from trainable.phrases import listed


def mattered_in_brief(results: Results, verdict: Verdict) -> str:
    """Which keys mattered, which may have, and of which nothing is known."""
    if results.manifest.ranks_files or not searched_keys(results):
        return _of_one_recipe(results, verdict)
    if best_of(map(Attempt.of, results.searched)) is None:
        return "Nothing can be said of the keys, since no trial improved on the base model."
    effects, untried = key_effects(results, verdict), untried_keys(results)
    known = [effect.key for effect in effects]
    clear = [_two_settings(effect) for effect in effects if effect.has_mattered]
    close = [_two_settings(effect) for effect in effects if not effect.has_mattered and not effect.is_a_tie]
    ties = [effect for effect in effects if effect.is_a_tie]
    as_far_as = "In short trials, no" if any(effect.is_of_a_short_trial for effect in ties) else "No"
    never_alone = [key for key in searched_keys(results) if key not in (*known, *untried)]
    sentences = {
        "{}.": clear,
        "Perhaps {}, though that may be luck.": close,
        f"{as_far_as} difference was seen for {{}}.": [_either(effect) for effect in ties],
        "Never changed alone: {}.": never_alone,
        "Not tested: {}.": [key for key in untried if key not in known],
    }
    said = [sentence.format(listed(keys)) for sentence, keys in sentences.items() if keys]
    idle = {key: reason for key, reason in results.idle_keys.items() if key in results.manifest.search_space}
    return " ".join([*said, *(f"{key} changes nothing here, since {reason}." for key, reason in idle.items())])


def mattered_in_full(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """For each key, the two trials that show most of what it did."""
    for effect in key_effects(results, verdict):
        call = "mattered" if effect.has_mattered else "showed no difference" if effect.is_a_tie else "may have mattered"
        better, worse = (_with_its_value(results, outcome) for outcome in (effect.better, effect.worse))
        yield Finding(f"{effect.key} {call}: {effect.when}{better}, and {worse}.")


def _of_one_recipe(results: Results, verdict: Verdict) -> str:
    """Where no key was searched, only the strength can have mattered."""
    nothing_else = "How the files were trained isn't known." if results.manifest.ranks_files else "No key was searched."
    if (winner := verdict.judges_winner) is None:
        return nothing_else
    images, strength = winner.first.candidate.key
    first_heat = judgements_in(winner.first, results.manifest.final_round or "")
    by_strength = {key[1]: judgement for key, judgement in first_heat.items() if key[0] == images}
    if veto := veto_of(by_strength.get(1), results.search.max_drift):
        return f"The strength: at 1, {veto}. {nothing_else}"
    if strength != 1:
        return f"The strength: {strength:g} drew better than 1. {nothing_else}"
    return f"No other strength drew clearly better than 1. {nothing_else}" if len(by_strength) > 1 else nothing_else


def _two_settings(effect: KeyEffect) -> str:
    better, worse = shown(effect.better.setting), shown(effect.worse.setting)
    how = "had a better score" if effect.is_by_the_score else "did better"
    return f"{effect.key} ({better} {how} than {worse}{', which diverged' if effect.worse.has_diverged else ''})"


def _either(effect: KeyEffect) -> str:
    return f"{effect.key} ({shown(effect.better.setting)} or {shown(effect.worse.setting)})"


def _with_its_value(results: Results, outcome: Outcome) -> str:
    if outcome.value is None:
        return f"{shown(outcome.setting)} {'diverged' if outcome.has_diverged else 'dropped out'}"
    return f"{shown(outcome.setting)} had {results.objective.figure(outcome.value)}"
