"""`diffsweep export`: one trial's weights or recipe, written out, with all that its user should know of that."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from search.output.best import require_weights
from search.output.export import (
    Dtype,
    chosen_record,
    cut_down,
    export_warnings,
    export_weights,
    layout_warnings,
    which_weights,
    with_other_weights,
)
from search.output.model_card import refuse_a_taken_folder, write_card
from search.output.new_files import check_new
from search.output.pick_findings import whose_choice
from search.output.recipe_export import export_recipe
from search.store.records import Record
from search.store.results import Results
from search.trainers.writing import CONFIG_FORMATS
from search.verdict.decision import Verdict
from search.verdict.rounds import with_its_samples
from trainable.errors import InputError
from trainable.formats.experts import files_for
from trainable.formats.files import LONGEST_PAUSE_IN_A_WRITE, remove_abandoned_writes
from trainable.phrases import listed


@dataclass(frozen=True)
class WeightOptions:
    """The flags that are about weights, by their names. None leaves what the verdict chose."""

    dtype: Dtype | None = None
    at: int | None = None
    strength: float | None = None
    rank: int | None = None
    card: bool | None = None

    def refuse_for(self, format: str) -> None:
        """Raises if any is given for a format that is a recipe."""
        given = [f"--{name}" for name, value in vars(self).items() if value is not None]
        if given and format in CONFIG_FORMATS:
            raise InputError(f"--format {format} writes a recipe and no weights, so it takes no {listed(given, 'or')}.")

    def refuse_for_a_copy(self, format: str) -> None:
        """Raises if any would change weights that can only be copied."""
        given = [f"--{name}" for name, value in vars(self).items() if value is not None and name != "at"]
        if given := [*given, *(["--format"] if format != "diffusers" else [])]:
            why = "No model was loaded, so these weights can only be copied as their trainer wrote them."
            raise InputError(f"{why} Leave {listed(given)} out.")


def export(
    results: Results, verdict: Verdict, trial: int | None, format: str, output: Path, options: WeightOptions
) -> Iterator[str]:
    """Writes the export, and yields the lines to print."""
    if not results.manifest.loads_its_model and format not in CONFIG_FORMATS:
        options.refuse_for_a_copy(format)
    judged = chosen_record(results, verdict, trial)
    record = with_other_weights(results, judged, options.at, options.strength)
    require_weights(results, verdict, record)
    if format in CONFIG_FORMATS:
        check_new(output)
        files, warnings = export_recipe(results, record, format, output)
        yield f"Wrote trial {record.trial} to {listed(map(str, files))}"
    else:
        yield from _write_the_weights(results, judged, record, format, output, options)
        warnings = list(layout_warnings(results, record, format))
    if verdict.pick and verdict.pick.weights.trial == record.trial and verdict.pick.key == record.candidate.key:
        yield f"It is the winner {whose_choice(verdict)}."
    yield from (f"Warning: {warning}" for warning in (*warnings, *export_warnings(results, verdict, record)))


def _write_the_weights(
    results: Results, judged: Record, record: Record, format: str, output: Path, options: WeightOptions
) -> Iterator[str]:
    check_new(output, ".safetensors")
    for path in files_for(output, results.manifest.denoisers):
        check_new(path)
    if options.card:
        refuse_a_taken_folder(output)
    cut = cut_down(results, record, options.rank) if options.rank else None
    remove_abandoned_writes(output.parent, ".", LONGEST_PAUSE_IN_A_WRITE)
    files = export_weights(results, record, format, output, options.dtype, cut)
    yield f"Wrote trial {record.trial} to {listed(map(str, files))}"
    folded = " That strength is folded in, so load it at 1." if record.strength != 1 else ""
    if results.manifest.loads_its_model:
        yield f"Its weights are {which_weights(record)}.{folded}"
    else:
        yield f"It is the trainer's own file from {record.moment or f'{record.weights.images:,} images'}, unchanged."
    if cut:
        yield f"At rank {options.rank}, it keeps {cut.share_kept:.1%} of what the LoRA adds to the model."
    if options.card:
        card, why_no_pictures = write_card(
            results, with_its_samples(results, judged), record, options.rank, files, format
        )
        yield f"Wrote its model card to {card}"
        if why_no_pictures:
            yield f"The card has no pictures, since {why_no_pictures}."
