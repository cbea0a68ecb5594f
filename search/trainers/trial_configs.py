"""Which imported files can be edited into the `{config}` of a trial of `trainer.command`."""

from search.trainers.ai_toolkit import editor as ai_toolkit_editor
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.kohya import editor as kohya_editor

TRIAL_EDITORS = {
    TrainerName.SD_SCRIPTS.value: kohya_editor.edit_for_a_trial,
    TrainerName.MUSUBI.value: kohya_editor.edit_for_a_trial,
    TrainerName.AI_TOOLKIT.value: ai_toolkit_editor.edit_for_a_trial,
}


def why_no_config(job: TrainingJob) -> str | None:
    """Says why a trial can't be given this imported job's file, and what to do instead. None means that it can."""
    assert job.source
    as_flags = "Give the values as flags instead, such as --learning_rate {learning_rate}."
    if job.trainer == TrainerName.KOHYA_SS:
        return "sd-scripts can't read kohya_ss's JSON. Import the .toml that kohya_ss writes beside its output."
    if job.trainer not in TRIAL_EDITORS:
        return f"none is written for {job.trainer}. {as_flags}"
    if job.source.script:  # whose other lines might delete or upload anything
        return f"a shell file is never run. Import a .toml, as sd-scripts writes with --output_config. Or: {as_flags}"
    if job.stand_ins:
        replaced_key = job.stand_ins[0].partition(":")[0]
        return f"diffsweep has nothing like that file's {replaced_key}, and so can't vary its recipe. {as_flags}"
    return None
