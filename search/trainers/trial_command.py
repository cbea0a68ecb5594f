"""What `trainer.command` comes to for one trial: its words, and the config and the prompts that those name."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from search.planning.plan import Plan
from search.sweep_file.command_words import filled_in, placeholders_in
from search.sweep_file.prompt_files import prompt_line
from search.trainers import ai_toolkit, kohya_editing
from search.trainers.imports import as_sweep, read_job, why_no_config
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
        prompts = list(zip(self.judging.prompts, count(self.judging.seed % 2**31 + 1), strict=False))
        order = TrialOutput(
            output, checkpoints, scratch / "prompts.txt", prompts, self.judging.sampling, self.resolution
        )
        values: dict[str, object] = {"output": output, "prompts": order.prompts_file}
        options = self._options_of_a_prompt()
        files = {order.prompts_file: "".join(f"{prompt_line(text, options | {'d': seed})}\n" for text, seed in prompts)}
        if "config" in names:
            assert self._imported.source
            config = values["config"] = scratch / f"trial{self._imported.source.path.suffix}"
            its_files, steps_apart = self._config(recipe, steps_apart * checkpoints * recipe.batch_size, order, config)
            files |= its_files
        values |= {"steps": steps_apart * checkpoints, "save_every": steps_apart}
        return Launch(filled_in(self.command, dict(recipe) | values), files, steps_apart)

    def _options_of_a_prompt(self) -> dict[str, Any]:
        """By kohya's letters. The size and whatever else the user's own prompts set are kept."""
        sampling, own = self.judging.sampling, self._imported.sample_options if self._has_a_config else {}
        options = {"w": self.resolution, "h": self.resolution} | own | {"s": sampling.steps}
        if sampling.guidance_scale is not None:
            options[self._letter_for_guidance(own)] = f"{sampling.guidance_scale:g}"
        return options | {"n": sampling.negative_prompt}

    def _letter_for_guidance(self, own: dict[str, Any]) -> str:
        """`g` is the guidance that a model such as Flux has built in, and `l` the usual kind."""
        has_it_built_in = self._has_a_config and "guidance_scale" in self._imported.family.keys
        return next((letter for letter in ("g", "l") if letter in own), "g" if has_it_built_in else "l")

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
    def trains_another_model(self) -> bool:
        """Whether its config names files that `import` replaced by a stock model."""
        return self._has_a_config and self._imported.has_a_stock_model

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
        if reason := why_no_config(job):
            raise InputError.at(_KEY, f"can't be given {{config}}, since {reason}")
        return job
