"""How far a sweep has come, in words: what it still lacks, or why its search ended."""

from search.output.advice import Finding, again, more_trials
from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from search.verdict.decision import Verdict
from search.verdict.effects import untried_keys
from search.verdict.rounds import to_judge_again
from trainable.messages import UNFINISHED
from trainable.phrases import counted, listed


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


def unfinished(results: Results, pending: str) -> Finding:
    """What a sweep with no final verdict waits for, and how to go on."""
    hours, spent = results.search.max_hours, results.manifest.seconds / 3600
    if not hours or (spent <= hours and results.manifest.ending != "out_of_time"):
        return Finding(f"Still to come: {pending}.", "If it has stopped, the same command carries it on.")
    when = f"with {pending} still to come" if results.has_trained else f"as starting up took {spent * 3600:.0f} s"
    edit = {"search.max_hours": f"{max(2 * spent, 2 * hours, spent + 0.1):.2g}"}
    return Finding(f"The sweep stopped at search.max_hours, {hours:g}, {when}.", f"To go on, {again(edit)}")


def cut_short(results: Results) -> Finding | None:
    """What search.max_hours cost a sweep that ended inside it, if anything."""
    manifest, searched, hours = results.manifest, len(results.searched), results.search.max_hours
    if not hours or not (manifest.ending == "no_time_for_more" or manifest.shortened_to):
        return None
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


def why_the_search_ended(results: Results) -> Finding | None:
    """The reason, and how to go on. A search that had the trials it was asked for, and tried every key, needs none."""
    ending, ended = results.manifest.ending, f"The search ended after {counted(len(results.searched), 'trial')}"
    leader, go_on = best_of(map(Attempt.of, results.searched)), f"To go on, {again(more_trials(results))}"
    if cut_short(results):
        return None
    if ending == "nothing_to_gain" and leader:
        why = "no other rate or change is likely to gain more than can be measured"
        noise = f"about {results.objective.figure(leader.noise)} of {results.objective.measure}"
        return Finding(f"{ended}, since {why}, which is {noise}.", go_on)
    if ending == "nothing_to_gain":
        return Finding(f"{ended}, since none of them improved on the base model.")
    if ending == "most_trials":
        return Finding(f"{ended}, which is the limit of search.trials: auto.", go_on)
    if ending == "no_new_recipe" and results.ends_by_itself:
        return Finding(f"{ended}, since the space holds no more recipes.")
    if ending is None and leader and untried_keys(results) and results.search.searcher != "grid":
        return Finding(f"{ended}, before it had tried every key.", go_on)
    return None


def _final_round(results: Results) -> str:
    if results.search.max_drift:
        return "the check against search.max_drift"
    return "the final round" if results.objective.by_pictures else "the finalists' samples"
