"""What the verdict says of a watched run: how it is going, which file to keep, how sure that is, and what to do."""

from collections.abc import Iterator
from pathlib import Path

from search.output.advice import Finding
from search.output.pick_findings import against_the_judge, whose_choice
from search.output.wording import in_a_command, named, pick_command, results_flag, trials_named
from search.store.going_on import as_flags
from search.store.manifest import WatchedRun
from search.store.records import Record
from search.store.results import Results
from search.verdict.course import Course
from search.verdict.decision import Verdict
from trainable.phrases import counted
from trainable.windows import shell_words

_TRENDS = {
    "too_early": ("It is too early to say how the run is going.", "The run has ended."),
    "nothing_learned": ("The samples show little of your photos so far.", "The samples show little of your photos."),
    "improving": ("The run is still improving.", "The run was still improving when it ended."),
    "unclear": ("The run may have peaked: the next samples will tell.", "The run may have peaked before it ended."),
    "peaked": ("The run has peaked.", "The run had peaked before it ended."),
}
_FILES_TO_RANK = 4


def state_of_the_run(results: Results, verdict: Verdict) -> str:
    """How the run is going, and which file to keep."""
    watched = _watched(results)
    trend = _TRENDS[verdict.course.trend if verdict.course else "too_early"][watched.has_ended]
    state = "The run has diverged." if watched.divergence else trend
    if verdict.winner is None:
        return f"{state} No checkpoint has both its samples and its weights{'' if watched.has_ended else ' yet'}."
    record = verdict.winner.first
    why = f", {whose_choice(verdict)}" if verdict.pick else ""
    return f"{state} Keep {named(results, record)}, from {record.moment}{why}. It is trial {record.trial}."


def sureness(results: Results, verdict: Verdict, course: Course) -> str:
    """The kept file's likely quality, what that rests on, and which others may be as good."""
    if verdict.winner is None:
        return f"The best samples are those of {course.peak.moment}."
    trial, samples = verdict.winner.trial, counted(len(results.manifest.sample_prompts), "sample")
    zero = "the first checkpoint" if _watched(results).advice_for_the_base else "the base model"
    own = f"Its quality is about {course.smoothed[trial]:z.2f}, where {zero} has {course.peak.base_quality:.2g}."
    if verdict.pick:
        return f"{own} {against_the_judge(results, verdict)}"
    if len(course.smoothed) == 1 or course.trend == "nothing_learned":
        return f"{own} That rests on {samples} a checkpoint."
    chance = max(1, round(10 * course.chances[trial]))
    basis = f"From {samples} a checkpoint, the chance that it is about as good as the best is {chance} in 10."
    rivals = [other.first for other in verdict.others[: _FILES_TO_RANK - 1]]
    return f"{own} {basis}" + (f" Next come {trials_named(results, rivals)}." if rivals else "")


def what_went_wrong(results: Results, verdict: Verdict, course: Course) -> Iterator[str]:
    """A sentence for a divergence, and for each thing that the watch has had to do without."""
    watched = _watched(results)
    if watched.divergence:
        yield watched.divergence
    if verdict.winner and not course.peak.saved and course.peak is not course.in_order[-1]:
        yield f"The samples of {course.peak.moment} were better, but its weights were gone, or never saved."
    if watched.advice_for_the_base:
        yield (
            "There are no samples of the base model, so the first checkpoint's stand in, and it can hardly win. "
            f"For some in the next run, {watched.advice_for_the_base} in the trainer."
        )
    if not watched.has_a_log:
        yield "No log of the loss was found, so a divergence isn't looked for. If there is one, name it with --log."


def the_course(course: Course) -> str:
    """The smoothed quality at the first checkpoint, at the peak and at the latest."""
    marks = {record.trial: record for record in (course.in_order[0], course.peak, course.in_order[-1])}
    figures = (f"{course.smoothed[trial]:z.2f} at {marks[trial].moment}" for trial in marks)
    return f"The length: the quality is about {', then '.join(figures)}."


def steps_for_a_run(results: Results, verdict: Verdict, course: Course) -> Iterator[Finding]:
    """Whatever would help, the most pressing first."""
    watched = _watched(results)
    stop = "" if watched.has_ended else "You can stop the trainer. "
    if verdict.winner is None and (watched.has_ended or len(course.in_order) > 1):
        yield Finding("Have the trainer save a .safetensors file at the same steps as it draws its samples.")
    if watched.divergence:
        yield Finding(f"{stop}Train again at a lower learning rate.")
    elif course.trend == "nothing_learned":
        remedy = "Train for longer, or at a higher rate." if watched.has_ended else "Let it train on."
        yield Finding(remedy, "Check too that samples.prompts are the trainer's, in its order.")
    elif course.trend != "peaked" and not watched.has_ended:
        yield Finding("Let it train on.")
    if len(verdict.ranking) > 1 and not verdict.pick:
        opening = stop if course.trend == "peaked" and not watched.divergence else ""
        if results.manifest.names_a_model:
            text = f"{opening}To be surer, if diffsweep can load your model, have the best few draw more pictures:"
            yield Finding(text, f"`{_rank_command(results, verdict)}`")
            opening = ""
        yield Finding(f"{opening}To let your eye decide among the best:", f"`{pick_command(results)}`")
    if course.trend == "improving" and watched.has_ended and not watched.divergence:
        yield Finding("A longer run may do better.")


def _rank_command(results: Results, verdict: Verdict) -> str:
    """The command that ranks the best few. It names the trainer's own files while they last, which show steps."""

    def file_of(record: Record) -> str:
        assert record.source
        file = Path(record.source.path) if record.source.is_still_there else results.weights(record)
        return in_a_command(results, file)

    files = [file_of(contender.first) for contender in verdict.ranking[:_FILES_TO_RANK]]
    sweep_file = in_a_command(results, Path(_watched(results).sweep_file))
    command = shell_words("diffsweep", "rank", sweep_file, *files)
    return f"{command} {as_flags({'name': f'{results.manifest.name}-ranked'})}{results_flag(results)}"


def _watched(results: Results) -> WatchedRun:
    assert results.manifest.watched
    return results.manifest.watched
