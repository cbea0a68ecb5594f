"""The verdict in words: who won, against whom, and what that rests on."""

from collections import Counter
from collections.abc import Iterator

from search.output.advice import Finding, advice, again, anew, ranking_advice
from search.output.breakdown import where_it_fails
from search.output.pick_findings import lapsed_pick, pick_grounds, pick_headline
from search.output.ranking_findings import files_left_out, ranking_grounds, ranking_headline
from search.output.search_findings import search_findings
from search.output.wording import describe, export_command, figure, with_interval
from search.planning.final_round import FINALISTS
from search.planning.judging_plan import MIN_PICTURES
from search.store.records import Record
from search.store.results import Results
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from search.verdict.rounds import to_judge_again
from trainable.data.held_out import MIN_HELD_OUT, enough_to_hold_out
from trainable.messages import UNFINISHED
from trainable.phrases import counted, first_few, listed

_MAX_NAMED = 8


def still_to_come(results: Results, verdict: Verdict) -> str:
    """What may yet change the winner. Nothing, once the verdict is final."""
    ended = [record for record in results.searched if record.status not in UNFINISHED]
    waiting = []
    if unjudged := to_judge_again(results):
        files, trials = counted(len(unjudged), "file"), counted(len(unjudged), "trial")
        waiting.append(f"judging {files}" if results.manifest.ranks_files else f"judging {trials} again")
    if results.may_search_on:
        waiting.append("the rest of the search")
    elif trials_left := results.trials_to_search - len(ended):
        waiting.append(counted(trials_left, "more trial"))
    if results.search.confirm and (not results.is_over or verdict.to_repeat):
        waiting.append("the repeats on other seeds")
    if results.manifest.final_round and verdict.to_judge:
        waiting.append(_final_round(results))
    return listed(waiting) if waiting else ""


def verdict_text(results: Results, verdict: Verdict) -> str:
    """The whole verdict as plain text: its headline, the winner's recipe, and a line for each finding."""
    lines = [headline(results, verdict)]
    if verdict.winner and not verdict.winner.first.file:
        lines.append(f"  {describe(results, verdict.winner.first)}")
    lines += [f"- {finding.text} {finding.action}".rstrip() for finding in findings(results, verdict)]
    return "\n".join(lines)


def _final_round(results: Results) -> str:
    if results.search.max_drift:
        return "the check against search.max_drift"
    return "the final round" if results.by_pictures else "the finalists' samples"


def headline(results: Results, verdict: Verdict) -> str:
    """The verdict's first sentence: who wins or leads, and how that compares with the baseline."""
    winner, baseline, measure = verdict.winner, verdict.baseline, results.measure
    is_final = not still_to_come(results, verdict)
    if winner and verdict.pick:
        return pick_headline(results, verdict, winner)
    if results.manifest.ranks_files:
        return ranking_headline(results, verdict, is_final)
    if winner is None:
        statuses = [_status_in_words(record, verdict) for record in results.records.values()]
        counts = ", ".join(f"{count} {status}" for status, count in Counter(statuses).items())
        opening = "No trial gave a usable result" if is_final else "No trial has a result yet"
        return f"{opening}: {counts}." if counts else f"{opening}."
    value = f"a {measure} of {with_interval(winner, results)}"
    if results.has_an_earlier_judge and results.by_pictures:
        value += " by an earlier judge"
    if results.manifest.planned_trials == 1 and len(results.searched) == 1:
        judgement = winner.first.judgement
        base = f"{judgement.base_quality:.3f} and higher" if judgement and results.by_pictures else "1.0 and lower"
        return f"The recipe has {value}{'' if is_final else ' so far'}, where the base model is {base} is better."
    lead = f"Trial {winner.trial} {'wins' if is_final else 'leads'} with {value}"
    if winner is baseline:
        return f"{lead}. It is the baseline{', and the best of those that may win' if verdict.vetoes else ''}."
    if baseline is None or baseline.first.status in UNFINISHED:
        status = _status_in_words(results.records[0], verdict) if 0 in results.records else "missing"
        return f"{lead}. The baseline has no result: its status is {status}."
    baselines = f"the baseline's {figure(baseline.value, measure)}"
    if winner.is_undecided_against(baseline):
        return f"{lead}. Whether that is better than {baselines} is undecided."
    return f"{lead}, {'clearly better than' if _is_clearly_better(winner, baseline) else 'against'} {baselines}."


def findings(results: Results, verdict: Verdict) -> list[Finding]:
    """All that the verdict has to say beyond its headline."""
    ranks_files = results.manifest.ranks_files
    grounds = pick_grounds if verdict.pick else ranking_grounds if ranks_files else _grounds
    found = list(grounds(results, verdict, verdict.winner)) if verdict.winner else []
    if verdict.winner:
        found += where_it_fails(results, verdict.winner.first)
    for trial, reason in verdict.vetoes.items():
        value = figure(verdict.final_records.get(trial, results.records[trial]).value, results.measure)
        found.append(Finding(f"Trial {trial} ({value}) may not win: {reason}."))
    found += [*lapsed_pick(results, verdict), *files_left_out(results), *_not_judged(results), *_judge(results)]
    if pending := still_to_come(results, verdict):
        return [*found, _unfinished(results, pending)]
    if ranks_files:
        return [*found, *ranking_advice(results, verdict)]
    return [*found, *search_findings(results), *advice(results, verdict)]


def _status_in_words(record: Record, verdict: Verdict) -> str:
    if record.trial in verdict.vetoes:
        return "vetoed"
    if record.is_new_to_the_judge:
        return "not judged again"
    return record.status.replace("_", " ")


def _not_judged(results: Results) -> Iterator[Finding]:
    """A finding for each reason why trials couldn't be judged."""
    trials_by_fault: dict[str, list[int]] = {}
    for record in results.records.values():
        if record.not_judged:
            when = "in the final round"
            if record.is_new_to_the_judge:
                when = f"{'at all' if record.file else 'again'}, and so may not win"
            trials_by_fault.setdefault(f"couldn't be judged {when}: {record.not_judged}.", []).append(record.trial)
    for fault, trials in trials_by_fault.items():
        yield Finding(f"{'Trial' if len(trials) == 1 else 'Trials'} {first_few(trials, _MAX_NAMED)} {fault}")


def _judge(results: Results) -> Iterator[Finding]:
    """What the judge assumed, where a user may know better."""
    if results.has_an_earlier_judge:
        text = "Its pictures were measured by an earlier release's judge."
        yield Finding(text, "Run the sweep again, to have its kept weights judged anew.")
    kinds = set(results.assumptions.likeness_of.values())
    if kinds and results.manifest.settings["samples"]["likeness_of"] == "auto":
        other = "style" if kinds == {"subject"} else "subject"
        remedy = f"If your photos show a {other}, {again({'samples.likeness_of': other})}"
        yield Finding(results.assumptions.of_likeness, remedy)
    if results.search.objective == "pictures":
        yield from map(Finding, results.assumptions.of_prompts)


def _is_clearly_better(winner: Contender, other: Contender) -> bool:
    """Beating a recipe that does harm is no feat, so "clearly" needs a clear gain on the base model too."""
    return winner.clearly_beats(other) and winner.beats_the_base_model


def _grounds(results: Results, verdict: Verdict, winner: Contender) -> Iterator[Finding]:
    if winner.cost >= 1 or (winner.has_enough_cases and not winner.beats_the_base_model):
        text = f"It {'is no' if winner.cost >= 1 else 'is not clearly'} better than the base model."
        yield Finding(text, "`diffsweep find-lr` on the sweep's file shows whether any rate does better.")
    if verdict.others:
        yield _runner_up(results, verdict, winner)
    if not still_to_come(results, verdict):
        yield from _passed_over(results, verdict, winner)
    yield _basis(results, winner)


def _passed_over(results: Results, verdict: Verdict, winner: Contender) -> Iterator[Finding]:
    """Why a trial that shows a better value than the winner's didn't win."""
    for other in sorted(verdict.others, key=lambda other: other.cost):
        if other.cost >= winner.cost:
            return
        if other.awaits_a_race and not winner.awaits_a_race:
            why = "only on the few pictures that chose it, and it wasn't in the final round"
        elif other.cases < winner.cases:
            why = f"on only {other.cases} pictures, before it left the final round"
        elif len(other.runs) < len(winner.runs):
            why = "on one seed: only repeated recipes could win"
        else:
            continue
        yield Finding(f"Trial {other.trial} had {figure(other.value, results.measure)}, but {why}.")
        return


def _runner_up(results: Results, verdict: Verdict, winner: Contender) -> Finding:
    second = verdict.others[0]
    mean = f", the mean of {len(second.runs)} seeds" if len(second.runs) > 1 else ""
    pruned = f", pruned at {second.first.images_seen:,} images" if second.first.status == "pruned" else ""
    named = f"trial {second.trial} ({figure(second.value, results.measure)}{mean}{pruned})"
    if verdict.saving:
        text = f"It has nearly the value of {named}, and wins because it is stable and {verdict.saving}."
        return Finding(text, f"For the best value instead: `{export_command(results, '--trial', str(second.trial))}`")
    if _is_clearly_better(winner, second):
        return Finding(f"It is clearly better than the runner-up, {named}.")
    if not winner.is_undecided_against(second):
        return Finding(f"The runner-up is {named}.")
    more = [str(other.trial) for other in verdict.undecided if other is not second]
    also = ""
    if len(more) > _MAX_NAMED:
        also = f", or than {len(more)} others"
    elif more:
        also = f", or than {'trial' if len(more) == 1 else 'trials'} {listed(more)}"
    text = f"It is undecided whether its recipe is better than the runner-up, {named}{also}."
    if results.search.confirm or still_to_come(results, verdict):
        return Finding(text)
    return Finding(text, f"To retrain the best on other seeds, {again({'search.confirm': FINALISTS})}")


def _basis(results: Results, winner: Contender) -> Finding:
    """What the verdict rests on, and how to get more if that is too little."""
    manifest, asked_for = results.manifest, results.manifest.settings["data"]["validation"]
    kind = "picture" if results.by_pictures else "training image" if asked_for == 0 else "held-out image"
    text = f"This rests on {counted(winner.cases, kind)} and {counted(len(winner.runs), 'seed')}"
    if winner.awaits_a_race:
        return Finding(f"{text}, which also chose it. Only the final round can call a recipe clearly better.")
    if winner.has_enough_cases and kind != "training image":
        return Finding(f"{text}.")
    text += (
        ", which rewards memorising." if winner.has_enough_cases else ": too little to call any recipe clearly better."
    )
    if results.by_pictures:
        return Finding(text, f"For enough pictures, {again({'samples.count': MIN_PICTURES})}")
    if isinstance(asked_for, str):
        return Finding(text, f"Put {MIN_HELD_OUT} images or more in its folder, and {anew(results, {})}")
    if count := enough_to_hold_out(manifest.training_images + (manifest.held_out if asked_for != 0 else 0)):
        return Finding(text, f"To hold out enough, {anew(results, {'data.validation': count})}")
    remedy = f"With so few images, judge by pictures: {anew(results, {'search.objective': 'pictures'})}"
    return Finding(text, remedy)


def _unfinished(results: Results, pending: str) -> Finding:
    hours, spent = results.search.max_hours, results.manifest.seconds / 3600
    if not hours or (spent <= hours and results.manifest.ending != "out_of_time"):
        return Finding(f"Still to come: {pending}.")
    when = f"with {pending} still to come" if results.has_trained else f"as starting up took {spent * 3600:.0f} s"
    edit = {"search.max_hours": f"{max(2 * spent, 2 * hours, spent + 0.1):.2g}"}
    return Finding(f"The sweep stopped at search.max_hours, {hours:g}, {when}.", f"To go on, {again(edit)}")
