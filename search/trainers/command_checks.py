"""Checking `trainer.command` against its plan, without running it."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from search.planning.plan import Plan
from search.sweep_file.command_words import placeholders_in, split_command
from search.sweep_file.space import extremes, shown
from search.trainers.trial_command import Launch, TrainerCommand
from trainable.config import Recipe
from trainable.errors import InputError, Problem
from trainable.phrases import listed

_KEY = "trainer.command"
_NEEDED_WITHOUT_A_CONFIG = {
    "output": "the folder to write to",
    "steps": "how long to train",
    "save_every": "the steps at which to save and to sample",
}


def with_a_checked_command(plan: Plan) -> Plan:
    """Returns the plan, with any warning about its command. Raises InputError if that can't do the sweep."""
    command = TrainerCommand.of(plan)
    assert command
    try:
        problems = [*_lacking_placeholders(command), *_unset_keys(plan, command), *_unseen_keys(plan, command)]
        problems += [*_repeat_problems(plan, command), *_final_round_problems(plan, command)]
    except InputError as error:
        problems = error.problems
    if not Path(command.folder or ".").is_dir():
        problems.append(Problem(f"{command.folder} is no folder.", "trainer.folder"))
    if problems:
        raise plan.file.document.located(problems)
    return replace(plan, warnings=[*plan.warnings, *_program_warnings(command)])


def launch_to_show(command: TrainerCommand, recipe: Recipe, output: Path = Path("output")) -> Launch:
    """Returns a trial's launch, with a word in the place of the temporary folder that it would get."""
    return command.launch(recipe, output, Path("TEMP"))


def _lacking_placeholders(command: TrainerCommand) -> Iterator[Problem]:
    names = placeholders_in(command.command)
    lacking = [f"{{{name}}} for {what}" for name, what in _NEEDED_WITHOUT_A_CONFIG.items() if name not in names]
    if lacking and "config" not in names:
        yield Problem(f"needs {{config}}, or else {listed(lacking)}.", _KEY)


def _unset_keys(plan: Plan, command: TrainerCommand) -> Iterator[Problem]:
    for key in sorted(placeholders_in(command.command) & Recipe.model_fields.keys()):
        if any(getattr(recipe, key) is None for recipe in _recipes_by(plan, key)):
            yield Problem(f"has {{{key}}}, and some trial has no value for that. Give it one in each.", _KEY)


def _unseen_keys(plan: Plan, command: TrainerCommand) -> Iterator[Problem]:
    """Yields a problem for each searched key of which two values would start the very same training."""
    names = placeholders_in(command.command)
    launch_to_show(command, plan.recipe_with({}))  # which raises if its config can't be written
    for key in extremes(plan.file.space):
        if key in names:
            continue
        remedy = f"Put {{{key}}} in trainer.command, or remove this."
        if "config" not in names:
            yield Problem(f"the trainer would never see it. {remedy}", f"space.{key}")
            continue
        value_by_launch: dict[str, object] = {}
        for recipe in _recipes_by(plan, key):
            value = getattr(recipe, key)
            launch = repr(launch_to_show(command, recipe))
            other = value_by_launch.setdefault(launch, value)
            if other != value:
                same = f"the trainer's config would be the same for {shown(other)} and {shown(value)}."
                yield Problem(f"{same} {remedy}", f"space.{key}")
                break


def _repeat_problems(plan: Plan, command: TrainerCommand) -> Iterator[Problem]:
    if plan.file.search.confirm and not placeholders_in(command.command) & {"seed", "config"}:
        yield Problem("repeats trials on other seeds. Put {seed} in trainer.command.", "search.confirm")


def _final_round_problems(plan: Plan, command: TrainerCommand) -> Iterator[Problem]:
    if command.trains_another_model and plan.model.family.can_be_loaded and plan.file.trainer.final_round is None:
        remedy = "Set it to true if that is the same model, and otherwise to false."
        message = f"would draw on {plan.model.name}, and the trainer's config names files of its own. {remedy}"
        yield Problem(message, "trainer.final_round")


def _recipes_by(plan: Plan, key: str) -> list[Recipe]:
    return [recipe.resolved(plan.file.search.seed) for recipe in plan.file.recipes_by(key)]


def _program_warnings(command: TrainerCommand) -> Iterator[str]:
    """Warns of a program that isn't here. That is no mistake yet, since the workers' machines may have it."""
    program = Path(split_command(command.command)[0]).expanduser()
    places = (program, Path(command.folder or ".", program))
    if not any(shutil.which(str(place)) for place in places):  # on Windows, Python 3.11 takes no Path there
        yield f"trainer.command starts {program}, which isn't on this machine. Give its whole path."
