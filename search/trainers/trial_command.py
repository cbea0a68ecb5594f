"""What `trainer.command` comes to for one trial: its words, and the config and the prompts that those name."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from search.planning.plan import Plan
from search.sweep_file.command_words import filled_in, placeholders_in
from search.sweep_file.prompt_files import prompt_line
from search.trainers.editing import ImportedRecipe, TrialOutput
from search.trainers.imports import as_sweep, read_job
from search.trainers.job import TrainingJob
from search.trainers.trial_configs import TRIAL_EDITORS, why_no_config
from trainable.config import Budget, Recipe
from trainable.errors import InputError
from trainable.messages import JudgeSettings

_KEY = "trainer.command"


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
        """Returns the plan's command, if it has one."""
        trainer = plan.file.trainer
        imported_from = tuple(plan.file.header.imported_from)
        if trainer.command is None or plan.judging is None:
            return None
        return cls(trainer.command, trainer.folder, imported_from, plan.budget, plan.judging, plan.dataset.resolution)

    def launch(self, recipe: Recipe, output: Path, scratch: Path) -> Launch:
        """Returns the launch of a trial that writes to `output`. Its config and its prompts go into `scratch`."""
        first_seed = self.judging.seed % 2**31 + 1  # the trainers take 32 bits
        trial = TrialOutput(
            folder=output,
            checkpoints=len(self.budget.checkpoints),
            prompts_file=scratch / "prompts.txt",
            prompts=[(text, seed) for seed, text in enumerate(self.judging.prompts, start=first_seed)],
            sampling=self.judging.sampling,
            resolution=self.resolution,
        )
        files = {trial.prompts_file: self._prompts_text(trial.prompts)}
        values: dict[str, object] = {"output": output, "prompts": trial.prompts_file}
        steps_apart = math.ceil(self.budget.validate_every / recipe.batch_size)

        if self._has_a_config:
            assert self._imported.source
            config_path = scratch / f"trial{self._imported.source.path.suffix}"
            images = steps_apart * trial.checkpoints * recipe.batch_size
            config_files, steps_apart = self._config(recipe, images, trial, config_path)
            files |= config_files
            values["config"] = config_path

        values |= {"steps": steps_apart * trial.checkpoints, "save_every": steps_apart}
        return Launch(filled_in(self.command, dict(recipe) | values), files, steps_apart)

    def _prompts_text(self, prompts: list[tuple[str, int]]) -> str:
        """Returns the prompts as kohya's lines. The size and whatever else the user's own prompts set are kept."""
        sampling = self.judging.sampling
        users_options = self._imported.sample_options if self._has_a_config else {}
        options = {"w": self.resolution, "h": self.resolution} | users_options | {"s": sampling.steps}
        if sampling.guidance_scale is not None:
            options[self._letter_for_guidance(users_options)] = f"{sampling.guidance_scale:g}"
        options["n"] = sampling.negative_prompt
        return "".join(prompt_line(text, options | {"d": seed}) + "\n" for text, seed in prompts)

    def _letter_for_guidance(self, users_options: dict[str, Any]) -> str:
        """Returns `g` for the guidance that a model such as Flux has built in, and `l` for the usual kind."""
        for letter in ("g", "l"):
            if letter in users_options:
                return letter
        has_it_built_in = self._has_a_config and "guidance_scale" in self._imported.family.keys
        return "g" if has_it_built_in else "l"

    def _config(self, recipe: Recipe, images: int, trial: TrialOutput, path: Path) -> tuple[dict[Path, str], int]:
        """Returns the imported files with the recipe's values in them, and the steps between the checkpoints."""
        imported = self._imported
        theirs = as_sweep(imported)
        job = TrainingJob(
            imported.trainer,
            imported.family,
            header=imported.header | {"name": "trial"},
            data=dict(theirs.data) | {"folders": []},  # an edit leaves the user's folders alone
            length={"max_images": images},
        )

        def with_warmup_in_images(recipe: Recipe) -> Recipe:
            return recipe.model_copy(update={"warmup_images": recipe.warmup_of(images), "warmup_share": 0.0})

        their_recipe = with_warmup_in_images(theirs.train).model_copy(update={"beta2": theirs.train.betas[1]})
        edit = TRIAL_EDITORS[imported.trainer]
        return edit(job, with_warmup_in_images(recipe), ImportedRecipe(imported, their_recipe), path, trial)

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
        reason = why_no_config(job)
        if reason:
            raise InputError.at(_KEY, f"can't be given {{config}}, since {reason}")
        return job
