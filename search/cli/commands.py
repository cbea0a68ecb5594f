"""The commands. Each imports what it needs when it runs, so that --help is instant."""

import gc
import json
import sys
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from search.output.new_files import check_new, on_this_machine
from trainable.errors import InputError, SweepError
from trainable.windows import shell_words

if TYPE_CHECKING:
    from search.planning.plan import Plan
    from search.runner.interface import StartRunner
    from search.store.results import Results
    from search.verdict.decision import Verdict

app = typer.Typer(
    help="Finds the fine-tuning recipe for a diffusion model, and says why it won.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Space = Annotated[str, typer.Argument(metavar="SWEEP.yaml", help="A sweep file, or the name of a bundled one.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The sweep's name.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Overrides the file. Repeatable.")
]
ResultsFolder = Annotated[
    Path | None,
    typer.Option(
        "--results",
        metavar="DIR",
        envvar="DIFFSWEEP_RESULTS",
        help="A folder, or an s3:// or gs:// address. Default: ./results, or ~/diffsweep-results in a Ray job.",
    ),
]


def _images(typed: str) -> int:
    """A number of images, which may be copied from a verdict with its commas."""
    return int(typed.replace(",", ""))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"diffsweep {version('diffsweep')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


@app.command()
def init(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A hub name, a diffusers folder or a .safetensors file.")
    ],
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="A folder, a zip, a parquet file or hf://datasets/OWNER/NAME.")
    ],
    prompt: Annotated[str | None, typer.Option(help="The caption for images that have none.")] = None,
    class_prompt: Annotated[str | None, typer.Option(help="Turns on prior preservation: `a photo of a dog`.")] = None,
    base_model: Annotated[str | None, typer.Option(help="Where a single file's missing parts come from.")] = None,
    output: Annotated[Path | None, typer.Option(help="Default: the folder's name, with .yaml.")] = None,
) -> None:
    """Write a commented sweep file for a model and a folder of pictures."""
    from search.planning.starter_file import write_sweep_file

    name = images.resolve().name.removeprefix("builtin:").removesuffix(".zip").removesuffix(".parquet")
    output = output or Path(f"{name}.yaml")
    for note in write_sweep_file(model, images, prompt, class_prompt, base_model, on_this_machine(output)):
        print(note)
    from search.planning.fit_to_the_card import fit_to_the_card  # imports torch, which a mistake shouldn't wait for

    if line := fit_to_the_card(output):
        print(line)
    print(f"Wrote {output}. Look it over, then: diffsweep check {shell_words(output)}")


@app.command("import")
def import_(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="A config or a shell file, and any file of its data sets.")
    ],
    output: Annotated[Path, typer.Option(metavar="SWEEP.yaml", help="The sweep file to write.")],
) -> None:
    """Write a sweep file around a recipe of kohya, musubi-tuner, ai-toolkit, OneTrainer or diffusers."""
    from search.trainers.imports import differences, import_recipe

    job = import_recipe(files, on_this_machine(output))
    print(f"Read a LoRA for {job.family.title}, as {job.trainer} would train it.", *differences(job), sep="\n")
    quoted = shell_words(output)
    if job.family.can_be_loaded:
        print(f"Wrote {output}. Look it over, then: diffsweep check {quoted}")
    else:
        print(f"Wrote {output}. To follow a run of it: diffsweep watch {quoted} OUTPUT_FOLDER")
        print("To sweep it, its own trainer must do the training: set trainer.command in that file.")


@app.command()
def check(
    space: Space,
    overrides: Overrides = None,
    results: ResultsFolder = None,
    timed: Annotated[
        bool, typer.Option("--time", help="Load the model, time a few steps, and give the hours.")
    ] = False,
    photos: Annotated[
        bool, typer.Option("--photos", help="Have the judge look at the photos, and write a sheet of them.")
    ] = False,
) -> None:
    """Check a sweep file and its data, and print the plan."""
    from search.output.terminal.summary import end_of_a_check, labelled, plan_lines
    from search.store.changes import changes_since_last_run
    from search.store.locations import short

    plan = _plan(space, overrides, results, trains_for="--time" if timed else None)
    changes = changes_since_last_run(plan)
    print(*plan_lines(plan), sep="\n")
    from search.output.terminal.needs import need_rows

    needs = [] if plan.file.trainer.command else need_rows(plan)  # another trainer's memory is its own affair
    for line in (*labelled(needs), *(f"Changed {change}" for change in changes)):
        print(line)
    of_the_judge: list[str] = []
    if photos:
        from search.tools.check_photos import check_photos

        of_the_judge, sheet = check_photos(plan, print)
        print(*labelled([*(("Warning", warning) for warning in of_the_judge), ("Photos", short(sheet))]), sep="\n")
    if timed:
        from search.tools.timing import time_rows

        print(*labelled(time_rows(plan, print)), sep="\n")
    print(end_of_a_check(plan, of_the_judge, timed, photos))


@app.command()
def run(
    space: Space = "digits",
    overrides: Overrides = None,
    results: ResultsFolder = None,
    address: Annotated[
        str | None, typer.Option(envvar="RAY_ADDRESS", help="A Ray cluster to join. Default: start one here.")
    ] = None,
) -> None:
    """Run a sweep, or carry it on. With no file, the digits example."""
    from search.runner.ray.own_parts import OwnParts
    from search.runner.ray.start import ray_runner

    _run(_plan(space, overrides, results), ray_runner(address, OwnParts()))


@app.command()
def train(space: Space, overrides: Overrides = None, results: ResultsFolder = None) -> None:
    """Train the file's `train` recipe alone, in this process, with no Ray."""
    from search.store.bucket_store import store_at
    from search.store.manifest import read_manifest

    plan = _plan(space, overrides, results)
    if (manifest := read_manifest(store_at(plan.folder))) and manifest.space:
        raise InputError(f"{plan.folder} holds a whole sweep. To train one recipe beside it, add --set name=ANOTHER.")
    from search.runner.in_process import in_this_process

    alone = replace(plan.file, space={}, search=plan.file.search.model_copy(update={"confirm": 0}))
    _run(replace(plan, file=alone), in_this_process)


@app.command()
def rank(
    space: Space,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="LoRA files of any trainer, or folders.")],
    overrides: Overrides = None,
    results: ResultsFolder = None,
) -> None:
    """Judge LoRAs that were trained anywhere, with the file's model, data and samples."""
    from search.driver import make_plan
    from search.planning.checkpoint_source import FILES
    from search.planning.ranked_files import find_files, without_training
    from search.store.locations import results_root
    from search.sweep_file.reader import find_sweep_file, read_sweep_file

    file, root = read_sweep_file(find_sweep_file(space), overrides or []), results_root(results)
    found = find_files(files, root, root / file.header.name)
    plan = make_plan(without_training(file), root, FILES)
    from search.ranker import rank_files  # imports torch, which a mistake shouldn't wait for

    _, verdict = rank_files(plan, found)
    if verdict.winner is None:
        raise typer.Exit(1)


@app.command()
def watch(
    space: Space,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The trainer's output folder, or its workspace.")],
    once: Annotated[bool, typer.Option("--once", help="Read what is there, and end.")] = False,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of several runs in the folder. Default: the latest.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option("--log", metavar="LOG", help="The loss log or its folder, if it lies elsewhere.")
    ] = None,
    overrides: Overrides = None,
    results: ResultsFolder = None,
) -> None:
    """Follow a run of sd-scripts, musubi-tuner, ai-toolkit or OneTrainer, and say which file to keep."""
    from search.driver import make_plan
    from search.planning.checkpoint_source import RUN
    from search.planning.ranked_files import without_training
    from search.store.locations import results_root
    from search.sweep_file.reader import find_sweep_file, read_sweep_file

    file = read_sweep_file(find_sweep_file(space), overrides or [])
    plan = make_plan(without_training(file), results_root(results), RUN)
    from search.watcher import WatchOrder, watch_run  # imports torch, which a mistake shouldn't wait for

    if watch_run(plan, WatchOrder(folder, run, log, once)).winner is None:
        raise typer.Exit(1)


@app.command()
def find_lr(space: Space, overrides: Overrides = None, results: ResultsFolder = None) -> None:
    """Run a learning-rate range test: a plot, and a range to paste."""
    plan = _plan(space, overrides, results, trains_for="find-lr")
    from search.tools.find_lr import find_rates

    rates, plot = find_rates(plan, print)
    print(f"The plot is {plot}")
    if rates is None:
        raise SweepError(
            "No rate improved on the base model. Raise search.max_images, and check that the captions fit the images."
        )
    print(f"Paste this under `space`:\n  learning_rate: {{loguniform: [{rates[0]:.0e}, {rates[1]:.0e}]}}")


@app.command()
def diagnose(
    log: Annotated[
        Path, typer.Argument(metavar="LOG", help="A CSV of steps and losses, or a trainer's folder of logs.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Run the divergence detector over any trainer's log."""
    from search.trainers import diagnosis
    from search.trainers.loss_log import read_loss_log

    gc.disable()  # it would go over a million rows again and again
    try:
        rows, unit = read_loss_log(log)
        found = diagnosis.diagnose(rows, unit)
    finally:
        gc.enable()
    healthy = f"No divergence in {len(rows):,} rows, from {unit} {rows[0].step} to {rows[-1].step}."
    print(json.dumps(asdict(found)) if as_json else f"Diverged. {found.reason}" if found.diverged else healthy)


@app.command()
def status(name: Name, results: ResultsFolder = None) -> None:
    """Print a sweep's leaderboard, while it runs too."""
    from search.output.terminal.progress import time_left
    from search.output.terminal.summary import print_results

    sweep, verdict = _look_at(name, results)
    print_results(sweep, verdict)
    if sweep.store.has_driver() and not sweep.manifest.watched:
        print(f"\nIt is running: {time_left(sweep) or 'its first steps will show how long it needs'}.")


@app.command()
def pick(
    name: Name,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of the vote's page, on loopback.")] = 5100,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Make this trial the winner, with no vote.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Hand the choice back to the judge.")] = False,
    results: ResultsFolder = None,
) -> None:
    """Choose the winner yourself, in a blind vote among the finalists."""
    from search.output.verdict_lines import verdict_text
    from search.store.locations import find_sweep
    from search.tools.pick.choosing import hand_the_choice_back, pick_by_number
    from search.tools.pick.server import serve_the_vote

    if clear and trial is not None:
        raise InputError("--trial makes a choice, and --clear takes it back. Give one of them.")
    store = find_sweep(name, results)
    if clear:
        print(verdict_text(*hand_the_choice_back(store)))
    elif trial is not None:
        print(verdict_text(*pick_by_number(store, trial)))
    else:
        serve_the_vote(store, port)


@app.command()
def report(name: Name, results: ResultsFolder = None) -> None:
    """Write a sweep's report.html again."""
    from search.output.report.page import write_report

    sweep, verdict = _look_at(name, results)
    print(write_report(sweep, verdict, running=sweep.store.has_driver()))  # of a bucket's, this machine's copy
    for path in sweep.damaged_pictures():
        print(f"Warning: {path} is damaged or gone. Running the sweep again draws it.", file=sys.stderr)


@app.command()
def export(
    name: Name,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    trial: Annotated[int | None, typer.Option(metavar="N", help="Default: the winner.")] = None,
    format: Annotated[
        Literal["diffusers", "comfyui", "kohya", "kohya-config", "ai-toolkit", "diffusers-command"],
        typer.Option(case_sensitive=False, help="The first three are weights; kohya's are for A1111 and Forge."),
    ] = "diffusers",
    dtype: Annotated[
        Literal["fp16", "bf16", "fp32"] | None,
        typer.Option(case_sensitive=False, help="The weights' type. Default: fp16 for a LoRA, and otherwise fp32."),
    ] = None,
    at: Annotated[
        int | None, typer.Option(metavar="IMAGES", parser=_images, help="Another kept checkpoint, by its images.")
    ] = None,
    strength: Annotated[
        float | None, typer.Option(metavar="S", help="Another strength to fold in. 1 is as it was trained.")
    ] = None,
    rank: Annotated[
        int | None, typer.Option(metavar="R", min=1, help="Cut a LoRA down to this rank, for a smaller file.")
    ] = None,
    card: Annotated[bool, typer.Option("--card", help="Write a model card for the Hub beside it.")] = False,
    results: ResultsFolder = None,
) -> None:
    """Write one trial's weights to a file, or its recipe as another trainer's config."""
    from search.tools import export as exporting

    options = exporting.WeightOptions(dtype, at, strength, rank, card or None)
    options.refuse_for(format)
    for line in exporting.export(*_look_at(name, results), trial, format, output, options):
        print(line)


@app.command()
def sample(
    name: Name,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The grid to write: a .png or an .html.")],
    prompt: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Repeatable. Default: the sweep's.")] = None,
    trial: Annotated[list[int] | None, typer.Option(metavar="N", help="Repeatable. Default: the winner.")] = None,
    strength: Annotated[
        list[float] | None, typer.Option(metavar="S", help="Repeatable. 1 is as trained, and 0 the base model.")
    ] = None,
    other_lora: Annotated[
        str | None, typer.Option("--with", metavar="LORA", help="A LoRA to stack on each: FILE, or FILE:STRENGTH.")
    ] = None,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, max=100, help="Seeds for each prompt.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32, help="The first of those.")] = 0,
    results: ResultsFolder = None,
) -> None:
    """Draw the winner, or any trials and strengths, on any prompts, as a labelled grid."""
    from search.output.grid import GRID_ENDINGS
    from search.tools.sample import SampleOrder, draw_grid

    check_new(output, *GRID_ENDINGS)
    order = SampleOrder(prompt or (), trial or (), strength or (), other_lora, count, seed)
    notes = draw_grid(*_look_at(name, results), order, print).write(output)
    print(f"Wrote {output}", *notes, sep="\n")


@app.command()
def compare(
    names: Annotated[list[str], typer.Argument(metavar="NAME NAME...", help="Two sweeps or more.")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: compare.html, in the first sweep's folder.")
    ] = None,
    results: ResultsFolder = None,
) -> None:
    """Set the winners of several sweeps side by side, with their settings and samples."""
    from search.output.comparison import Comparison
    from search.output.report.page import write_comparison
    from search.output.terminal.summary import print_comparison

    if len(set(names)) < 2:
        raise InputError("Name two different sweeps or more. For one, use `diffsweep status`.")
    if output:
        check_new(output, ".html")
    comparison = Comparison([_look_at(name, results) for name in dict.fromkeys(names)])
    print_comparison(comparison)
    print(f"\nWith their samples: {write_comparison(comparison, output)}")


@app.command()
def ui(results: ResultsFolder = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on these results, on loopback."""
    from search.output.mlflow.ui import serve_ui

    serve_ui(results, port)


def _plan(space: str, overrides: list[str] | None, results: Path | None, trains_for: str | None = None) -> "Plan":
    """Plans a sweep file. `trains_for` names a command that needs our own trainer, and so refuses another's."""
    from search.driver import make_plan
    from search.store.locations import results_root
    from search.sweep_file.reader import find_sweep_file, read_sweep_file

    file = read_sweep_file(find_sweep_file(space), overrides or [])
    if trains_for and file.trainer.command:
        raise InputError(f"{trains_for} works with diffsweep's own trainer, and {space} has trainer.command.")
    return make_plan(file, results_root(results))


def _look_at(name: str, results: Path | None) -> tuple["Results", "Verdict"]:
    from search.store.locations import find_sweep
    from search.store.results import Results
    from search.verdict.decision import decide

    sweep = Results.look_at(find_sweep(name, results))
    for line in sweep.damage.values():
        print(f"Warning: {line}", file=sys.stderr)
    return sweep, decide(sweep)


def _run(plan: "Plan", start_runner: "StartRunner") -> None:
    from search.driver import run_sweep

    _, verdict = run_sweep(plan, start_runner)
    if verdict.winner is None:
        raise typer.Exit(1)
