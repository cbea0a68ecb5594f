"""All that there is to say of a verdict beyond its five lines, and the one next step that is picked from that."""

from collections.abc import Iterator, Mapping

from search.output.advice import Finding, advice, again, anew, going_on, of_the_pictures, without_a_winner
from search.output.breakdown import weakest_prompt, where_it_fails
from search.output.ending import cut_short, still_to_come, unfinished, why_the_search_ended
from search.output.failures import failures_in_full
from search.output.lead import is_no_clear_gain
from search.output.pick_findings import pick_grounds
from search.output.run_findings import steps_for_a_run
from search.output.what_mattered import mattered_in_full
from search.output.wording import export_command, named, pick_command
from search.planning.checkpoint_source import COMMAND, WORKER
from search.planning.final_round import FINALISTS
from search.planning.judging_plan import MIN_PICTURES
from search.store.results import Results
from search.strategy.attempts import Attempt
from search.strategy.baseline_ceiling import is_at_the_ceiling
from search.verdict.ballot import Ballot
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.data.held_out import MIN_HELD_OUT, enough_to_hold_out
from trainable.phrases import first_few


def next_step(results: Results, verdict: Verdict) -> Finding:
    """The most useful thing to do now."""
    if step := next(_steps(results, verdict), None):
        return step
    if verdict.winner:
        return Finding("Use it:", f"`{export_command(results)}`")
    return Finding("The report says why each trial ended as it did.")


def offer_of_a_vote(results: Results, verdict: Verdict) -> Finding | None:
    """The step for a final verdict that is too close to call, if there are pictures to vote on."""
    if not verdict.undecided or verdict.pick or verdict.course or still_to_come(results, verdict):
        return None
    if len(Ballot(results).finalists) < 2:
        return None
    return Finding("The best are too close to call.", f"To let your eye decide: `{pick_command(results)}`")


def details(results: Results, verdict: Verdict) -> list[Finding]:
    """The report's findings: the other steps that would help, and the grounds for the five lines."""
    found = list(_steps(results, verdict))[1:]
    if verdict.winner:
        found += [*pick_grounds(results, verdict), *_the_best_value(results, verdict)]
        found += [*where_it_fails(results, verdict.winner.first), *of_the_pictures(verdict.winner.first)]
    found += [*failures_in_full(results, verdict), *_assumed(results)]
    if not still_to_come(results, verdict) and not results.manifest.ranks_files:
        found += [*mattered_in_full(results, verdict), *filter(None, [why_the_search_ended(results)])]
    return found


def _steps(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """Whatever would help, the most pressing first."""
    winner = verdict.winner
    if pending := still_to_come(results, verdict):
        yield unfinished(results, pending)
    if results.has_an_earlier_judge:
        text = "An earlier release's judge measured these pictures, on another scale."
        yield Finding(text, "Run the sweep again, to have its kept weights judged anew.")
    if verdict.course:
        yield from (*steps_for_a_run(results, verdict, verdict.course), *_doubted_photos(results))
    if pending or verdict.pick or verdict.course:
        return
    if winner is None:
        yield from without_a_winner(results, verdict)
        return
    yield from filter(None, [_no_better_than_its_start(results, winner)])
    yield from filter(None, [_no_gain(results, winner), cut_short(results), _too_few_cases(results, winner)])
    yield from _doubted_photos(results)  # a wider search can't make up for them
    if _has_found_the_ceiling(results, verdict):
        text = "The baseline already draws about as well as these photos allow, so the search ended early."
        yield Finding(text, f"For better pictures, add photos in other settings. {going_on(results)}")
    elif not results.manifest.ranks_files:
        yield from advice(results, verdict)
    if (weakest := weakest_prompt(results, winner.first)) and weakest.action:
        yield Finding("Mend its weakest prompt.", weakest.action)
    yield from _close_call(results, verdict)


def _has_found_the_ceiling(results: Results, verdict: Verdict) -> bool:
    """Whether the search took the photos to set the limit, and the final round hasn't shown otherwise."""
    if not results.ends_by_itself or verdict.baseline is None or verdict.is_clearly_behind(verdict.baseline):
        return False
    return is_at_the_ceiling([Attempt.of(record) for record in results.searched])


def _no_better_than_its_start(results: Results, winner: Contender) -> Finding | None:
    record, objective = winner.first, results.objective
    if (start := record.cost_of_its_start) is None or record.cost < start:
        return None
    own, theirs = (objective.figure(objective.value_of(cost, record.base_quality)) for cost in (record.cost, start))
    text = f"It is no better than the LoRA that it started from: its {objective.measure} is {own}, against {theirs}."
    return Finding(text, "Keep that LoRA.")


def _no_gain(results: Results, winner: Contender) -> Finding | None:
    if not is_no_clear_gain(winner):
        return None
    if results.manifest.checkpoint_source != WORKER:
        return Finding("Check that samples.prompts have your trigger word, as it was trained.")
    return Finding(
        "See whether any rate does better:", "run your command again, with `find-lr` in the place of `run` or `train`."
    )


def _too_few_cases(results: Results, winner: Contender) -> Finding | None:
    """How to get a verdict that can be trusted, where this one rests on too little or on the training images."""
    manifest, asked_for = results.manifest, results.manifest.settings["data"]["validation"]
    if results.objective.by_pictures:
        remedy = _judged_with(results, {"samples.count": MIN_PICTURES})
        return None if winner.has_enough_cases else Finding("It drew too few pictures.", f"For enough, {remedy}")
    if (winner.has_enough_cases and asked_for != 0) or len(results.searched) == 1:
        return None
    text = "Too few images were held out." if asked_for != 0 else "A score on the training images rewards memorising."
    if isinstance(asked_for, str):
        return Finding(text, f"Put {MIN_HELD_OUT} images or more in data.validation's folder, and {anew(results, {})}")
    if count := enough_to_hold_out(manifest.photos_and_clips):
        return Finding(text, f"To hold out enough, {anew(results, {'data.validation': count})}")
    remedy = f"With so few images, judge by pictures: {anew(results, {'search.objective': 'pictures'})}"
    return Finding(text, remedy)


def _judged_with(results: Results, edits: Mapping[str, object]) -> str:
    """The words for editing `samples`. What a trainer's command has drawn can't be drawn again."""
    return anew(results, edits) if results.manifest.checkpoint_source == COMMAND else again(edits)


def _doubted_photos(results: Results) -> Iterator[Finding]:
    base = results.manifest.base_judgement
    if names := [photo.name for photo in base.photos if photo.doubts] if base else []:
        remedy = "The report shows them under Your photos. Remove or replace those that are bad"
        sequel = "." if results.manifest.ranks_files else f", and {anew(results, {})}"
        yield Finding(f"There are doubts about {first_few(sorted(names))}.", remedy + sequel)


def _close_call(results: Results, verdict: Verdict) -> Iterator[Finding]:
    if results.objective.by_pictures:  # under the loss, other seeds tell more
        yield from filter(None, [offer_of_a_vote(results, verdict)])
    if verdict.undecided and not results.search.confirm and not results.manifest.ranks_files:
        remedy = f"To retrain the best on other seeds, {again({'search.confirm': FINALISTS})}"
        yield Finding("Another seed might put the best recipes in another order.", remedy)


def _the_best_value(results: Results, verdict: Verdict) -> Iterator[Finding]:
    if verdict.saving:
        best = verdict.others[0].first
        command = export_command(results, "--trial", str(best.trial))
        yield Finding(f"The best value is that of {named(results, best)}.", f"To use that instead: `{command}`")


def _assumed(results: Results) -> Iterator[Finding]:
    """What the judge assumed, where a user may know better."""
    kinds = set(results.assumptions.likeness_of.values())
    if kinds and results.manifest.settings["samples"]["likeness_of"] == "auto":
        other = "style" if kinds == {"subject"} else "subject"
        edit = {"samples.likeness_of": other}
        was_trained_on = bool(results.manifest.subject_fingerprint)
        remedy = (
            f"If your photos show a {other}, {anew(results, edit) if was_trained_on else _judged_with(results, edit)}"
        )
        yield Finding(results.assumptions.of_likeness, remedy)
    if results.objective.by_our_judge:
        yield from map(Finding, results.assumptions.of_prompts)
