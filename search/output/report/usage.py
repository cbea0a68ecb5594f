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

_SLIGHT, _LARGE = 0.05, 0.25  # drifts, by rule of thumb


class UsageStep(NamedTuple):
    """One step of using the winner, with any code for it."""

    text: str
    code: str = ""


def usage(results: Results, winner: Record) -> list[UsageStep]:
    manifest, family, method = results.manifest, results.manifest.model_family, winner.recipe.method_spec
    weights = winning_weights(results, winner)
    files = listed(f"`{path.relative_to(results.folder)}`" for path in weights)
    words = (
        f" Its trigger words are `{manifest.trigger_words}`." if manifest.trigger_words and family.reads_text else ""
    )
    if not manifest.loads_its_model:
        return [
            UsageStep(f"Its weights are {files}, beside this report, as their trainer wrote them.{words}"),
            UsageStep("To copy them elsewhere:", export_command(results, from_anywhere=True)),
        ]
    steps = [
        UsageStep(f"Its weights are {files}, beside this report.{words}"),
        UsageStep("To try them on your own prompts, with --prompt:", sample_command(results, from_anywhere=True)),
        UsageStep("To export them for diffusers:", export_command(results, from_anywhere=True)),
    ]
    exported = files_for(Path(f"{manifest.name}.safetensors"), manifest.denoisers)
    if len(weights) < len(exported) and (only_adapted := denoiser_of(weights[0])) is not None:
        exported = [exported[only_adapted]]
    if calls := loading_lines(family, method, exported, manifest.denoisers):
        steps.append(UsageStep(f"To load that into a pipeline of `{manifest.model_name}`:", "\n".join(calls)))
    else:
        steps.append(UsageStep("Loading that takes a few lines, which diffsweep's docs/models.md has."))
    for tool, format in other_tools(family, winner.recipe).items():
        steps.append(UsageStep(f"For {tool} instead:", export_command(results, format=format, from_anywhere=True)))
    if winner.final and winner.final.drift is not None:
        steps.append(UsageStep(_drift(winner.final.drift)))
    return steps


def loading_lines(family: Family, method: Method, files: Sequence[Path], denoisers: int) -> list[str]:
    """The Python that loads these exported files into `pipe`, if a line for each does."""
    parts = [family.denoisers[(denoiser_of(path) or 0) if denoisers > 1 else 0] for path in files]
    lines = [(method.loader(family, part), path) for part, path in zip(parts, files, strict=True)]
    return [line.replace("(file", f"({path.name!r}") for line, path in lines if line]


def _drift(drift: float) -> str:
    size = "slight" if drift < _SLIGHT else "noticeable" if drift < _LARGE else "large"
    share = f"about {drift:.0%}" if drift >= 0.01 else "under 1%"
    text = f"Its drift of {drift:.3f} is {size}: it adds {share} to the model's error on unrelated pictures."
    if drift < _SLIGHT:
        return text
    return f"{text} That doesn't harm pictures of what it was trained on. For other pictures, unload it."
