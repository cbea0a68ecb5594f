"""What `trainer.command` comes to for one trial: its words, and the config and the prompts that those name."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from search.planning.plan import Plan
from search.sweep_file.command_words import filled_in, placeholders_in
from search.sweep_file.prompt_files import prompt_line
from search.trainers import ai_toolkit, kohya_editing, kohya_gui
from search.trainers.imports import as_sweep, read_job
from search.trainers.job import Origin, TrainingJob, TrialOutput
from trainable.config import Budget, Recipe
from trainable.errors import InputError
from trainable.messages import JudgeSettings

_KEY = "trainer.command"
_WRITERS = {
    "kohya's sd-scripts": kohya_editing.write_for_a_trial,
    "musubi-tuner": kohya_editing.write_for_a_trial,
    "ai-toolkit": ai_toolkit.write_for_a_trial,
}


class Launch(NamedTuple):
    """All that starting one trial takes."""

    words: list[str]
    files: dict[Path, str]  # to write first
    steps_apart: int  # of its checkpoints, as the trainer counts them


@dataclass(frozen=True)
class TrainerCommand:
    """A sweep's command, as a worker is given it. Imported files are read where it runs, since they may hold tokens."""

    command: str
    folder: str | None
    imported_from: tuple[str, ...]
    budget: Budget
    judging: JudgeSettings
    resolution: int

    @classmethod
    def of(cls, plan: Plan) -> "TrainerCommand | None":
        """The plan's command, if it has one."""
        trainer, imported_from = plan.file.trainer, tuple(plan.file.header.imported_from)
        if trainer.command is None or plan.judging is None:
            return None
        return cls(trainer.command, trainer.folder, imported_from, plan.budget, plan.judging, plan.dataset.resolution)

    def launch(self, recipe: Recipe, output: Path, scratch: Path) -> Launch:
        """The launch of a trial that writes to `output`. Its config and its prompts go into `scratch`."""
        names, checkpoints = placeholders_in(self.command), len(self.budget.checkpoints)
        steps_apart = math.ceil(self.budget.validate_every / recipe.batch_size)
        order = TrialOutput(output, checkpoints, scratch / "prompts.txt", self._prompts())
        values: dict[str, object] = {"output": output, "prompts": order.prompts_file}
        files = {order.prompts_file: "".join(f"{prompt_line(prompt)}\n" for prompt in order.prompts)}
        if "config" in names:
            assert self._imported.source
            config = values["config"] = scratch / f"trial{self._imported.source.path.suffix}"
            its_files, steps_apart = self._config(recipe, steps_apart * checkpoints * recipe.batch_size, order, config)
            files |= its_files
        values |= {"steps": steps_apart * checkpoints, "save_every": steps_apart}
        return Launch(filled_in(self.command, dict(recipe) | values), files, steps_apart)

    def _prompts(self) -> list[dict[str, Any]]:
        """Each has a seed of its own, which is the same in every trial. The user's own other options are kept."""
        sampling, own = self.judging.sampling, self._imported.sample_options if self._has_a_config else {}
        options = {"w": self.resolution, "h": self.resolution} | own | {"s": sampling.steps}
        if sampling.guidance_scale is not None:
            is_distilled = self._has_a_config and "guidance_scale" in self._imported.family.keys
            options["g" if "g" in own or ("l" not in own and is_distilled) else "l"] = f"{sampling.guidance_scale:g}"
        options["n"] = sampling.negative_prompt
        first_seed = self.judging.seed % 2**31 + 1
        return [{"prompt": text} | options | {"d": seed} for seed, text in enumerate(self.judging.prompts, first_seed)]

    def _config(self, recipe: Recipe, images: int, order: TrialOutput, path: Path) -> tuple[dict[Path, str], int]:
        """The imported files with the values in which a recipe differs from theirs, and the checkpoints' interval."""
        imported = self._imported
        theirs = as_sweep(imported)
        job = TrainingJob(imported.trainer, imported.family, imported.header | {"name": "trial"}, dict(theirs.data))
        job.data["folders"], job.length = [], {"max_images": images}

        def in_images(each: Recipe) -> Recipe:
            return each.model_copy(update={"warmup_images": each.warmup_of(images), "warmup_share": 0.0})

        origin = Origin(imported, in_images(theirs.train).model_copy(update={"beta2": theirs.train.betas[1]}))
        return _WRITERS[imported.trainer](job, in_images(recipe), origin, path, order)

    @property
    def _has_a_config(self) -> bool:
        return "config" in placeholders_in(self.command)

    @cached_property
    def _imported(self) -> TrainingJob:
        if not self.imported_from:
            raise InputError.at(_KEY, "has {config}, and nothing was imported. Start from `diffsweep import`.")
        try:
            job = read_job([Path(name) for name in self.imported_from])
        except InputError as error:
            raise InputError.at("imported_from", f"is needed for {{config}}: {error}") from None
        if job.source and kohya_gui.recognises(job.source):
            remedy = "Import the .toml that kohya_ss writes to its output folder when it trains."
            raise InputError.at(_KEY, f"has {{config}}, and sd-scripts can't read kohya_ss's JSON. {remedy}")
        if job.trainer not in _WRITERS:
            remedy = "Give the values as flags, such as {learning_rate}."
            raise InputError.at(_KEY, f"has {{config}}, and no config is written for {job.trainer}. {remedy}")
        if job.stand_ins:
            remedy = "Change it in the imported file, and import that again."
            raise InputError.at(_KEY, f"can't be given this recipe, in which {job.stand_ins[0]} {remedy}")
        return job
