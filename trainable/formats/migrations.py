"""The version of what is stored, and the migration of a trial's checkpoint from each released version to the next.

Readers migrate what they load, so no other code knows of earlier formats. `search.store.migrations` does the rest.
"""

from typing import Any

FORMAT_VERSION = 5
FORMAT_3_JUDGE = "format-3"  # no present judge has this name, so a sweep that carries on is judged again

Stored = dict[str, Any]


def migrated_checkpoint(state: Stored) -> Stored:
    """A checkpoint's state in the present format. Those before format 4 don't state their version."""
    if "format_version" not in state:
        state = {"groups": [], "average": {}} | state  # format 1 has neither
        state["progress"] = progress_from_3(state["progress"])
    if state.get("format_version", 3) <= 4:
        state = state | {"progress": progress_from_4(state["progress"])}
    return state | {"format_version": 5}


def progress_from_4(progress: Stored) -> Stored:
    """Format 4 listed its two best checkpoints, and took no digest of their weights."""
    progress = dict(progress)
    saved = {*progress.pop("best_checkpoints", []), progress["kept_images"]} - {0}
    return progress | {"saved": dict.fromkeys(sorted(saved), ""), "first_score": 1.0}


def progress_from_3(progress: Stored) -> Stored:
    """Format 3 held a quality inside each evaluation, and didn't say which checkpoint's weights were kept."""
    progress = dict(progress)
    base_quality = progress.pop("base_quality", 0.0)
    evaluations = [dict(evaluation) for evaluation in progress["evaluations"]]
    judgements = []
    for evaluation in evaluations:
        quality = evaluation.pop("quality", None)
        if quality:
            judgements.append(judgement_from_3(quality, base_quality) | {"images": evaluation["images"]})
    if judgements:
        kept = max(judgements, key=lambda judgement: sum(judgement["qualities"]))
        progress |= {"checkpoint_round": FORMAT_3_JUDGE, "rounds": {FORMAT_3_JUDGE: judgements}}
    else:
        kept = min(evaluations, key=lambda evaluation: evaluation["score"], default={"images": 0})
    return progress | {"evaluations": evaluations, "kept_images": kept["images"]}


def judgement_from_3(quality: Stored, base_quality: float) -> Stored:
    """Format 3's quality of some pictures, as a judgement."""
    measures = {name: quality[name] for name in ("likeness", "prompt_following", "copying")}
    return measures | {"qualities": quality["pictures"], "base_quality": base_quality}
