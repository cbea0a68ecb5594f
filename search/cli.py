"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import atexit
import errno
import gc
import json
import shlex
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from search import telemetry
from trainable.errors import InputError, SweepError, redact

if TYPE_CHECKING:
    from search.driver import StartRunner
    from search.preflight import Plan
    from search.records import Results

app = typer.Typer(
    help="Finds the fine-tuning recipe for a diffusion model, and says why it won.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Space = Annotated[str, typer.Argument(metavar="SPACE", help="A sweep file, or the name of a bundled one.")]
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
        help="Default: ./results, or ~/diffsweep-results in a Ray job.",
    ),
]


@app.command()
def init(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A hub name, a diffusers folder or a .safetensors file.")
    ],
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="The folder of pictures.")],
    prompt: Annotated[str | None, typer.Option(help="The caption for images that have none.")] = None,
    base_model: Annotated[str | None, typer.Option(help="Where a single file's missing parts come from.")] = None,
    output: Annotated[Path | None, typer.Option(help="Default: the folder's name, with .yaml.")] = None,
) -> None:
    """Write a commented sweep file for a model and a folder of pictures."""
    from search.scaffold import write_sweep_file

    output = output or Path(f"{images.resolve().name}.yaml")
    write_sweep_file(model, images, prompt, base_model, output)
    print(f"Wrote {output}. Look it over, then: diffsweep check {shlex.quote(str(output))}")


@app.command()
def check(space: Space, overrides: Overrides = None, results: ResultsFolder = None) -> None:
    """Check a sweep file and its data, and print the plan."""
    from search.edits import changes_since_last_run
    from search.summary import memory_line

    plan = _plan(space, overrides, results)
    changes = changes_since_last_run(plan)
    _show_plan(plan)
    print(memory_line(plan), *(f"Changed {change}" for change in changes), "No mistakes found.", sep="\n")


@app.command()
def run(
    space: Space = "digits",
    overrides: Overrides = None,
    results: ResultsFolder = None,
    address: Annotated[
        str | None, typer.Option(envvar="RAY_ADDRESS", help="A Ray cluster to join. Default: start one here.")
    ] = None,
) -> None:
    """Run a sweep, or carry it on. With no SPACE, the digits demo."""
    from search.driver import on_cluster
    from search.places import in_job

    _drive(_plan(space, overrides, results), on_cluster(address or ("auto" if in_job() else None)))


@app.command()
def train(space: Space, overrides: Overrides = None, results: ResultsFolder = None) -> None:
    """Train the file's `train` recipe alone, in this process, with no Ray."""
    from search.records import read_manifest

    plan = _plan(space, overrides, results)
    if (manifest := read_manifest(plan.folder)) and manifest.space:
        raise InputError(f"{plan.folder} holds a whole sweep. To train one recipe beside it, add --set name=ANOTHER.")
    from search.local import in_this_process

    alone = replace(plan.file, space={}, search=plan.file.search.model_copy(update={"confirm": 0}))
    _drive(replace(plan, file=alone), in_this_process)


@app.command()
def find_lr(space: Space, overrides: Overrides = None, results: ResultsFolder = None) -> None:
    """Run a learning-rate range test: a plot, and a range to paste."""
    plan = _plan(space, overrides, results)
    from search.rate_finder import find_rates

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
        Path, typer.Argument(metavar="LOG.csv", help="With the columns step, loss and, optionally, grad_norm.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Run the divergence detector over any trainer's log."""
    from search import diagnosis
    from search.loss_log import read_loss_log

    rows = read_loss_log(log)
    found = diagnosis.diagnose(rows)
    healthy = f"No divergence in {len(rows):,} rows, from step {rows[0].step} to {rows[-1].step}."
    print(json.dumps(asdict(found)) if as_json else f"Diverged. {found.reason}" if found.diverged else healthy)


@app.command()
def status(name: Name, results: ResultsFolder = None) -> None:
    """Print a sweep's leaderboard, while it runs too."""
    _show_results(_look_at(name, results), most=None)


@app.command()
def report(name: Name, results: ResultsFolder = None) -> None:
    """Write a sweep's report.html again."""
    from search.report.page import write_report

    sweep = _look_at(name, results)
    print(write_report(sweep, running=sweep.has_driver()))


@app.command()
def export(
    name: Name,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The .safetensors file to write.")],
    trial: Annotated[int | None, typer.Option(metavar="N", help="Default: the winner.")] = None,
    format: Annotated[
        Literal["diffusers", "kohya"], typer.Option(case_sensitive=False, help="kohya is for ComfyUI and A1111.")
    ] = "diffusers",
    results: ResultsFolder = None,
) -> None:
    """Write one trial's weights to a file."""
    from search.export import chosen_record, export_weights

    sweep = _look_at(name, results)
    record = chosen_record(sweep, trial)
    if output.exists() or output.suffix != ".safetensors":
        raise InputError(
            f"{output} "
            f"{'exists already' if output.exists() else 'should end in .safetensors, which loaders go by'}. "
            "Name another file."
        )
    export_weights(sweep, record, format, output)
    print(
        f"Wrote trial {record.trial} to {output}"
        + (". It diverged later: these are its last good weights." if record.status == "diverged" else "")
    )


@app.command()
def ui(results: ResultsFolder = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on these results, on loopback."""
    from search.viewer import serve_ui

    serve_ui(results, port)


def _plan(space: str, overrides: list[str] | None, results: Path | None) -> "Plan":
    from search.places import results_root
    from search.preflight import make_plan

    return make_plan(space, overrides or [], results_root(results))


def _look_at(name: str, results: Path | None) -> "Results":
    from search.places import find_sweep
    from search.records import Results

    return Results.look_at(find_sweep(name, results))


def _show_plan(plan: "Plan") -> None:
    from search.summary import plan_lines

    print(*plan_lines(plan), sep="\n")


def _show_results(results: "Results", most: int | None) -> None:
    from search.display import by_standing, leaderboard, plain_console
    from search.summary import result_lines

    console, records = plain_console(), by_standing(results)
    if not console.is_terminal:
        console.width = 200
    print()
    console.print(
        leaderboard(
            results, [record for place, record in enumerate(records) if not most or place < most or record.trial == 0]
        )
    )
    print("", *result_lines(results), sep="\n")


def _drive(plan: "Plan", start_runner: "StartRunner") -> None:
    from search.driver import drive
    from search.summary import next_step_lines
    from search.verdict import judge

    _show_plan(plan)
    results = drive(plan, start_runner)
    _show_results(results, most=10)
    print("", *next_step_lines(results), sep="\n")
    if judge(results).winner is None:
        raise typer.Exit(1)


def main(arguments: list[str] | None = None) -> None:
    telemetry.turn_off()
    atexit.register(gc.freeze)  # or Python spends a second or two on collecting the libraries
    sys.stdout.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    try:
        app(arguments, prog_name="diffsweep")
    except InputError as error:
        _fail(str(error), 2)
    except SweepError as error:
        _fail(str(error), 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = " The records so far are whole: free some space, and the same command carries on." if full else ""
        _fail(f"{'The disk is full' if full else 'A file operation failed'}: {error}.{remedy}", 1)


def _fail(message: str, status: int) -> None:
    print(redact(message), file=sys.stderr)
    sys.exit(status)
