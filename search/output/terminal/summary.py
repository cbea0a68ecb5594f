"""What is printed before a sweep and after it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from textwrap import shorten

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from search.output.comparison import Comparison
from search.output.ending import still_to_come
from search.output.export import other_tools
from search.output.terminal.leaderboard import leaderboard, plain_console
from search.output.value_columns import ValueColumns
from search.output.verdict_lines import verdict_text
from search.output.wording import export_command, in_order, pick_command, results_flag, sample_command
from search.planning.checkpoint_source import FILES, RUN
from search.planning.judging_plan import PICTURES_FRACTION, TRAINED_IMAGE_PASSES, judging_passes
from search.planning.plan import Plan
from search.store.files import BEST_RECIPE, REPORT, TRAINERS_OUTPUT, trial_folder
from search.store.locations import short
from search.store.results import Results
from search.strategy.work import Work
from search.sweep_file.schema import AUTO
from search.sweep_file.space import dimensions
from search.trainers.command_checks import launch_to_show
from search.trainers.trial_command import TrainerCommand
from search.verdict.ballot import Ballot
from search.verdict.decision import Verdict
from search.verdict.smallest_rank import smallest_rank
from trainable.config import DataSettings, Recipe
from trainable.data.held_out import MIN_HELD_OUT, enough_to_hold_out
from trainable.errors import redact
from trainable.formats.buckets import address_of
from trainable.phrases import counted, listed, size_of
from trainable.windows import shell_words

_CAPTIONS_SHOWN, _CAPTION_WIDTH = 3, 200


def labelled(rows: list[tuple[str, str]]) -> list[str]:
    """Lines of text, each behind a label in a column of its own."""
    return [f"{label:<8}{text}" for label, text in rows]


def plan_lines(plan: Plan) -> list[str]:
    """What is about to be run, for `check` and for the start of a run."""
    if plan.checkpoints_from == RUN:
        return labelled(_watching_rows(plan))
    if plan.checkpoints_from == FILES:
        return labelled(_ranking_rows(plan))
    file, data, budget = plan.file, plan.dataset, plan.budget
    sizes = Counter(example.size for example in data.training)
    shapes = ", ".join(
        f"{width}×{height}" + (f" ({count})" if len(sizes) > 1 else "")
        for (width, height), count in sizes.most_common()
    )
    held_out = "none" if file.data.validation == 0 else f"{len(data.validation):,}"
    has_clips = any(example.frame_numbers for example in data.training)
    examples = f"{len(data.training):,} {'photos or pieces of clips' if has_clips else 'images'}"
    rows = [
        ("Sweep", f"{file.header.name}, in {address_of(plan.folder) or plan.folder}"),
        ("Model", f"{plan.model.name} ({', '.join(_readings(plan))}), method {file.train.method}"),
        *_command_rows(plan),
        *_sample_model_rows(plan),
        *_download_rows(plan),
        ("Data", f"{examples} to train on, {held_out} held out, at {shapes}"),
        *(("", note) for note in data.notes),
        *(("", note) for note in _variation_notes(file.data)),
        *_caption_rows(plan),
    ]
    if file.data.class_prompt:
        missing = max(0, file.data.num_class_images - len(data.class_examples))
        rows.append(("", f"{len(data.class_examples)} class images, and {missing} that the model draws once"))
    rows += [
        ("Space" if index == 0 else "", f"{name}: {dimension}")
        for index, (name, dimension) in enumerate(dimensions(file.space))
    ]
    rows += [*_budget_rows(plan), *_picture_rows(plan), *_work_rows(plan)]
    rows += [("Warning", warning) for warning in plan.warnings]
    if not plan.judging and len(data.validation) < MIN_HELD_OUT and file.space:
        count = enough_to_hold_out(data.photos_and_clips)
        remedy = f"Set data.validation to {count}" if count else "Add images, or set search.objective to pictures"
        rows.append(("Warning", f"that is too few held out to call one recipe clearly better than another. {remedy}."))
    has_a_number = str(file.document.values.get("search", {}).get("trials", AUTO)).lower() != AUTO
    if file.search.searcher == "grid" and has_a_number and plan.trials != file.search.trials:
        rows.append(("Warning", "a grid runs each combination once, whatever search.trials says."))
    forwards = len(data.validation) * budget.noise_levels * len(budget.checkpoints)
    if forwards > 1.5 * budget.max_images > 100:  # a trained image costs two or three
        rows.append(
            (
                "Warning",
                "scoring will take over a third of each trial. Hold fewer images out, or raise search.validate_every.",
            )
        )
    return labelled(rows)


def end_of_a_check(plan: Plan, photo_warnings: list[str], was_timed: bool, saw_the_photos: bool) -> str:
    """The last line of `check`, which also says what more it could have done."""
    has_doubts = photo_warnings or any(example.doubts for example in plan.dataset.training + plan.dataset.validation)
    line = "It can run, but see the warnings about your photos." if has_doubts else "No mistakes found."
    if saw_the_photos and plan.model.starts_from_a_picture:
        line += " The judge didn't look at the photos, since this model's needn't show one subject."
    if not saw_the_photos and not plan.model.starts_from_a_picture:
        line += " With --photos, the judge looks at your photos too."
    return (
        line if was_timed or plan.checkpoints_from.brings_samples else f"{line} With --time, this also gives the hours."
    )


def _ranking_rows(plan: Plan) -> list[tuple[str, str]]:
    assert plan.judging
    photos, pictures = len(plan.dataset.training), len(plan.judging.prompts)
    return [
        ("Ranking", f"{plan.file.header.name}, in {address_of(plan.folder) or plan.folder}"),
        ("Model", f"{plan.model.name} ({', '.join(_readings(plan))})"),
        *_sample_model_rows(plan),
        *_download_rows(plan),
        ("Data", f"{counted(photos, 'image')} to judge against"),
        (
            "Judging",
            f"{counted(pictures, 'picture')} of each file, more of those that may be the best, and then a final round",
        ),
        *_prompt_warnings(plan),
        *(("Warning", warning) for warning in plan.warnings),
    ]


def _watching_rows(plan: Plan) -> list[tuple[str, str]]:
    photos, samples = len(plan.dataset.training), len(plan.file.samples.prompts)
    return [
        ("Watch", f"{plan.file.header.name}, in {address_of(plan.folder) or plan.folder}"),
        *_download_rows(plan),
        ("Judging", f"{counted(samples, 'sample')} a checkpoint, against {counted(photos, 'image')}, on the CPU"),
        *(("Warning", warning) for warning in plan.warnings),
    ]


def _command_rows(plan: Plan) -> list[tuple[str, str]]:
    if (command := TrainerCommand.of(plan)) is None:
        return []
    launch = launch_to_show(command, plan.recipe_with({}), plan.folder / trial_folder(0) / TRAINERS_OUTPUT)
    return [("Trainer", f"trial 0 runs this, in {command.folder}:"), ("", redact(shell_words(*launch.words)))]


def _variation_notes(data: DataSettings) -> Iterator[str]:
    if data.lower_resolutions:
        yield f"each is trained on at {listed(map(str, data.lower_resolutions))} px too"
    if data.shuffle_tags:
        yield f"captions' tags are shuffled{f', but for the first {data.keep_tags}' if data.keep_tags else ''}"


def _sample_model_rows(plan: Plan) -> list[tuple[str, str]]:
    if plan.sample_model is None:
        return []
    return [("", f"pictures are drawn on {plan.sample_model.name}, in {counted(plan.file.samples.steps, 'step')}")]


def _download_rows(plan: Plan) -> list[tuple[str, str]]:
    missing = {download.repository: download.missing_bytes() for download in plan.downloads}
    sizes = [f"{size_of(size)} of {name}" for name, size in missing.items() if size]
    return [("Fetches", f"{listed(sizes)}, once on each machine that trains")] if sizes else []


def _readings(plan: Plan) -> list[str]:
    if not plan.model.family.can_be_loaded:
        return ["only its trainer loads it"]
    schedule = plan.model.schedule
    zero_snr = schedule.get("rescale_betas_zero_snr") and "zero terminal SNR"
    return list(filter(None, [plan.model.family.name, schedule.get("prediction_type"), zero_snr]))


def _caption_rows(plan: Plan) -> list[tuple[str, str]]:
    """Rows with a few of the captions, as they will be read."""
    files = {
        each.caption: Path(each.path).name for each in sorted(plan.dataset.training, key=lambda each: each.path)[::-1]
    }
    first = sorted(files, key=files.__getitem__)[:_CAPTIONS_SHOWN] if plan.model.family.reads_text else []
    return [("Caption", f"{files[each]}: {shorten(each, _CAPTION_WIDTH, placeholder=' …')!r}") for each in first]


def _budget_rows(plan: Plan) -> list[tuple[str, str]]:
    search, budget = plan.file.search, plan.budget
    rows = [("Budget", f"{counted(plan.trials, 'trial')} of up to {budget.max_images:,} images")]
    if plan.ends_by_itself:
        rows = [("Budget", f"trials of up to {budget.max_images:,} images, until no change helps")]
    elif plan.file.space and plan.trials < search.most_trials and search.searcher != "grid":
        rows.append(("", f"search.trials allows {search.trials}, but the space holds no more recipes"))
    if plan.file.space and budget.rungs and search.scheduler != "none":
        rows.append(("", f"the weaker ones stop after {listed((f'{rung:,}' for rung in budget.rungs), 'or')} images"))
    if plan.ends_by_itself and plan.file.search.scheduler != "none" and budget.first_look:
        rows.append(("", f"each setting is tried, most of them in a short trial of {budget.first_look:,} images"))
    if plan.longest > budget.max_images:
        rows.append(("", f"a leader that is still improving trains on, to {plan.longest:,} at most"))
    if repeats := search.repeats_of(plan.trials):
        best = min(search.confirm, plan.trials)
        rows.append(("", f"then {repeats} more of full length, which repeat the best {best} on other seeds"))
    return rows


def _work_rows(plan: Plan) -> list[tuple[str, str]]:
    if not plan.file.space:
        return []
    least, most = (round(trainings) for trainings in Work(plan).likely_trainings)
    about = f"about {counted(most, 'full training')}" if least == most else f"likely {least} to {most} full trainings"
    final_round = " and the final round" if plan.final_round and plan.final_round.draws_anew else ""
    rows = [("Work", f"{about} in all, with the baseline{final_round}")]
    if hours := plan.file.search.max_hours:
        fewer = "fewer or shorter" if plan.ends_by_itself else "fewer"
        rows.append(("", f"or less, with {fewer} trials, if that takes over search.max_hours, {hours:g}"))
    return rows


def _picture_rows(plan: Plan) -> list[tuple[str, str]]:
    if plan.judging is None:
        return []
    count, checkpoints = len(plan.judging.prompts), plan.budget.checkpoints
    passes = len(checkpoints) * judging_passes(plan.judging, plan.model.family)
    share = passes / (passes + TRAINED_IMAGE_PASSES * plan.budget.max_images)
    where = listed(f"{images:,}" for images in checkpoints)
    rows = [("Judging", f"{count} pictures at {where} images, about {share:.0%} of a trial's work")]
    if plan.final_round and (race := plan.final_round.race):
        entries = f", of up to {race.candidates} checkpoints and strengths a trial" if race.candidates > 1 else ""
        rows.append(("", f"then a final round draws up to {race.sets * count} new pictures in all{entries}"))
    elif plan.checkpoints_from.brings_samples:
        rows.append(("", "the trainer draws them all, and no final round follows"))
    if share > PICTURES_FRACTION:
        remedy = "Use fewer samples.prompts or steps, or raise search.max_images."
        rows.append(("Warning", f"judging is over a quarter of a trial's work. {remedy}"))
    return rows + _prompt_warnings(plan)


def _prompt_warnings(plan: Plan) -> list[tuple[str, str]]:
    family = plan.model.family
    if not family.reads_text or family.edits or plan.file.samples.prompts:
        return []
    return [("Warning", "the pictures are of the data's own captions. To judge new settings, write samples.prompts.")]


def print_results(results: Results, verdict: Verdict, most: int | None = None) -> None:
    """The leaderboard, or its top and the baseline, and then the verdict."""
    ordered = in_order(results, verdict)
    records = [each for place, each in enumerate(ordered) if not most or place < most or each.trial == 0]
    marks = dict.fromkeys(verdict.vetoes, "vetoed")
    if verdict.winner and not still_to_come(results, verdict):
        marks[verdict.winner.trial] = "winner"
    if records:
        print()
        _wide_console().print(leaderboard(ValueColumns(results, verdict), records, marks=marks))
    print(f"\n{verdict_text(results, verdict)}")


def print_comparison(comparison: Comparison) -> None:
    """Prints the winners of several sweeps side by side, and what follows from them."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in ("", *comparison.names):
        table.add_column(Text(title), overflow="fold")
    for label, cells in comparison.rows.items():
        table.add_row(*map(Text, (label, *cells)))
    _wide_console().print(table)
    print("", *comparison.conclusions, sep="\n")


def _wide_console() -> Console:
    console = plain_console()
    if not console.is_terminal:
        console.width = 200
    return console


def next_step_lines(results: Results, verdict: Verdict) -> list[str]:
    """Where a finished sweep's files are, and the commands that use them."""
    store = results.store
    rows = [("Report", short(store.path(REPORT))), ("Compare", f"diffsweep ui{results_flag(results)}")]
    if winner := verdict.winner:
        recipe, family = winner.first.recipe, results.manifest.model_family
        written = filter(store.exists, results.manifest.best_weights)
        layout = "for diffusers" if family.can_be_loaded else "as their trainer wrote them"
        files = [("Weights", f"{short(store.path(name))}, {layout}") for name in written]
        if not winner.first.source:
            files.append(("Recipe", short(store.path(BEST_RECIPE))))
        if verdict.pick is None and len(Ballot(results).finalists) > 1:
            rows.append(("Vote", pick_command(results)))
        exports = [
            (tool, export_command(results, format=format)) for tool, format in other_tools(family, recipe).items()
        ]
        to_try = [("Try", sample_command(results))] if family.can_be_loaded else []
        rows = [*files, *rows, *to_try, ("Export", export_command(results)), *exports]
        if family.can_be_loaded and (rank := _rank_to_offer(results, verdict, recipe)):
            rows.append(("Smaller", export_command(results, "--rank", str(rank), label=f"rank-{rank}")))
    return labelled(rows)


def _rank_to_offer(results: Results, verdict: Verdict, winner: Recipe) -> int | None:
    """The smallest rank that draws as well. Where no judge can say, it is the baseline's, if that is far lower."""
    if (smallest := smallest_rank(results, verdict)).was_measured:
        return smallest.rank
    baseline = results.records.get(0)
    return baseline.recipe.lora_rank if baseline and baseline.recipe.is_smaller_than(winner, 2) else None
