"""Where the winner's weights are, how to load them, and what they do to other pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from search.output.best import winning_weights
from search.output.export import other_tools
from search.output.wording import export_command, sample_command
from search.store.records import Record
from search.store.results import Results
from trainable.formats.experts import denoiser_of, files_for
from trainable.phrases import listed
from trainable.registry.families import Family
from trainable.registry.methods import Method

_SLIGHT = 0.05  # of drift, by rule of thumb


class UsageStep(NamedTuple):
    """One step of using the winner, with any code for it."""

    text: str
    code: str = ""


class Usage(NamedTuple):
    """The winner's file, and what can be done with it."""

    where: str  # with its files and its trigger words in backticks
    first_steps: list[UsageStep]  # for the top of the report
    other_steps: list[UsageStep]


def usage(results: Results, winner: Record) -> Usage:
    """Where the winner is, and the commands that export it, try it and load it."""
    manifest, family = results.manifest, results.manifest.model_family
    weights = winning_weights(results, winner)
    files = listed(f"`{path.relative_to(results.folder).as_posix()}`" for path in weights)
    has_trigger_words = manifest.trigger_words and family.reads_text
    words = f" Use `{manifest.trigger_words}` in your prompts." if has_trigger_words else ""
    if not manifest.loads_its_model:
        where = f"{files}, beside this report, as its trainer wrote it.{words}"
        return Usage(where, [UsageStep("To copy it elsewhere:", export_command(results))], [])

    exports = [
        UsageStep(f"To export it for {tool}:", export_command(results, format=format))
        for tool, format in other_tools(family, winner.recipe).items()
    ]
    exports.append(UsageStep("To export it for diffusers:", export_command(results)))
    first_export, *other_steps = exports
    other_steps.append(_how_to_load(results, winner, weights))
    if winner.final and winner.final.drift is not None:
        other_steps.append(UsageStep(_drift(winner.final.drift)))
    trying_it = UsageStep("To try it (add `--prompt` for your own):", sample_command(results))
    return Usage(f"{files}, beside this report.{words}", [first_export, trying_it], other_steps)


def _how_to_load(results: Results, winner: Record, weights: list[Path]) -> UsageStep:
    manifest = results.manifest
    exported = files_for(Path(f"{manifest.name}.safetensors"), manifest.denoisers)
    only_adapted = denoiser_of(weights[0]) if len(weights) < len(exported) else None
    if only_adapted is not None:
        exported = [exported[only_adapted]]
    calls = loading_lines(manifest.model_family, winner.recipe.method_spec, exported, manifest.denoisers)
    if not calls:
        return UsageStep("Loading it in diffusers takes a few lines, which diffsweep's docs/models.md has.")
    return UsageStep(f"To load the export for diffusers into a pipeline of `{manifest.model_name}`:", "\n".join(calls))


def loading_lines(family: Family, method: Method, files: Sequence[Path], denoisers: int) -> list[str]:
    """The Python that loads these exported files into `pipe`, if a line for each does."""
    parts = [family.denoisers[(denoiser_of(path) or 0) if denoisers > 1 else 0] for path in files]
    lines = [(method.loader(family, part), path) for part, path in zip(parts, files, strict=True)]
    return [line.replace("(file", f"({path.name!r}") for line, path in lines if line]


def _drift(drift: float) -> str:
    share = f"about {drift:.0%}" if drift >= 0.01 else "under 1%"
    text = f"Its drift is {drift:.3f}: it adds {share} to the model's error on unrelated pictures."
    if drift < _SLIGHT:
        return text
    return f"{text} That doesn't harm pictures of your subject. For other pictures, unload it."
