"""What is printed before a sweep and after it."""

import shlex
from collections import Counter

from search.config.pictures import SHARE, STRENGTHS, TRAINED_IMAGE_PASSES, passes_a_picture
from search.config.plan import Plan
from search.config.space import dimensions, size
from search.output.best import best_weights
from search.output.findings import describe, findings, headline
from search.output.terminal.leaderboard import leaderboard, plain_console
from search.store.files import BEST_RECIPE, REPORT
from search.store.locations import roots_to_read, short
from search.store.records import Results
from search.strategy.verdict import Verdict
from trainable.errors import listed
from trainable.registry.optimizers import OPTIMIZERS


def plan_lines(plan: Plan) -> list[str]:
    file, data, budget = plan.file, plan.dataset, plan.budget
    sizes = Counter(example.size for example in data.training)
    shapes = ", ".join(
        f"{width}×{height}" + (f" ({count})" if len(sizes) > 1 else "")
        for (width, height), count in sizes.most_common()
    )
    held_out = "none" if file.data.validation == 0 else f"{len(data.validation):,}"
    rows = [
        ("Sweep", f"{file.header.name}, in {plan.folder}"),
        ("Model", f"{plan.model.name} ({plan.model.family.name}), method {file.train.method}"),
        ("Data", f"{len(data.training):,} images to train on, {held_out} held out, at {shapes}"),
        *(("", note) for note in data.notes),
    ]
    if file.data.class_prompt:
        missing = max(0, file.data.num_class_images - len(data.class_examples))
        rows.append(("", f"{len(data.class_examples)} class images, and {missing} that the model draws once"))
    rows += [
        ("Space" if index == 0 else "", f"{name}: {dimension}")
        for index, (name, dimension) in enumerate(dimensions(file.space))
    ]
    prunes = file.space and budget.rungs and file.search.scheduler != "none"
    pruning = f", pruned at {', '.join(map(str, budget.rungs))}" if prunes else ""
    rows.append(
        ("Budget", f"{plan.trials} trial{'s' * (plan.trials > 1)} of up to {budget.max_images:,} images{pruning}")
    )
    rows += _picture_rows(plan)
    rows += [("Warning", warning) for warning in data.warnings]
    if plan.trials > (recipes := size(file.space)) + 1:
        rows.append(("Warning", f"the space holds only {recipes} recipes, so trials will repeat. Lower search.trials."))
    if file.search.searcher == "grid" and "search.trials" in file.document.places and plan.trials != file.search.trials:
        rows.append(("Warning", "a grid runs each combination once, whatever search.trials says."))
    forwards = len(data.validation) * budget.noise_levels * len(budget.checkpoints)
    if forwards > 1.5 * budget.max_images > 100:  # a trained image costs two or three
        rows.append(
            (
                "Warning",
                "scoring will take over a third of each trial. Hold fewer images out, or raise search.validate_every.",
            )
        )
    return [f"{label:<8}{text}" for label, text in rows]


def _picture_rows(plan: Plan) -> list[tuple[str, str]]:
    if plan.judging is None:
        return []
    count, checkpoints = len(plan.judging.prompts), plan.budget.checkpoints
    passes = count * len(checkpoints) * passes_a_picture(plan.judging, plan.model.family)
    share = passes / (passes + TRAINED_IMAGE_PASSES * plan.budget.max_images)
    where = listed(f"{images:,}" for images in checkpoints)
    rows = [("Judging", f"{count} pictures at {where} images, about {share:.0%} of a trial's work")]
    if share > SHARE:
        rows.append(
            ("Warning", "that is over a quarter. Use fewer samples.prompts or steps, or raise search.max_images.")
        )
    elif plan.file.train.method_spec.strength_marker:
        others = listed(f"{strength:g}" for strength in STRENGTHS)
        rows.append(("", f"finalists also try the strengths {others}, as far as a quarter of the sweep allows"))
    if plan.model.family.reads_text and not plan.model.family.edits and not plan.file.samples.prompts:
        rows.append(("Warning", "the pictures are of held-out captions. To judge new settings, write samples.prompts."))
    return rows


def print_results(results: Results, verdict: Verdict, most: int | None = None) -> None:
    """The leaderboard, or its top and the baseline, and then the verdict."""
    console = plain_console()
    if not console.is_terminal:
        console.width = 200
    records = [each for place, each in enumerate(results.by_standing) if not most or place < most or each.trial == 0]
    print()
    console.print(leaderboard(results, records))
    print("", *_verdict_lines(results, verdict), sep="\n")


def _verdict_lines(results: Results, verdict: Verdict) -> list[str]:
    manifest = results.manifest
    lines = [headline(results, verdict)]
    if verdict.winner:
        lines.append(f"  {describe(results, verdict.winner.first)}")
    for finding in findings(results, verdict):
        lines.append(f"- {finding.text} {finding.action}".rstrip())
    hours = results.search.max_hours
    if not results.is_over and hours and manifest.seconds > hours * 3600:
        lines.append("- The sweep stopped at search.max_hours. Raise it and run again to go on.")
    if (
        results.is_over
        and verdict.winner
        and not manifest.sample_prompts
        and manifest.settings["samples"]["count"] is None
    ):
        lines.append(
            "- No samples were drawn, since they would cost over a tenth of the sweep. "
            "Set samples.count and run again for some."
        )
    return lines


def next_step_lines(results: Results, verdict: Verdict) -> list[str]:
    store, root, name = results.store, results.folder.parent, shlex.quote(results.manifest.name)
    flag = "" if root in roots_to_read(None) else f" --results {shlex.quote(str(root))}"
    rows = [("Report", short(store.path(REPORT))), ("Compare", f"diffsweep ui{flag}")]
    if winner := verdict.winner:
        rows[:0] = [
            ("Weights", short(store.path(best_weights(winner.first)))),
            ("Recipe", short(store.path(BEST_RECIPE))),
        ]
        rows.append(
            ("Export", f"diffsweep export {name}{flag} --output {shlex.quote(f'{results.manifest.name}.safetensors')}")
        )
    return [f"{label:<8}{text}" for label, text in rows]


def memory_line(plan: Plan) -> str:
    from trainable.training.memory_estimate import memory_estimate  # imports torch

    values_of = plan.file.values_of
    hungriest = max(values_of("optimizer"), key=lambda name: OPTIMIZERS[name].state_bytes)
    largest = {"lora_rank": max(values_of("lora_rank")), "optimizer": hungriest}
    recipes = (
        plan.file.train.model_copy(update=largest | {"lora_targets": each}) for each in values_of("lora_targets")
    )
    estimate = max(memory_estimate(plan.model, recipe, plan.dataset.resolution) for recipe in recipes)
    text = ", plus the CLIP encoders" if any(values_of("train_text_encoder")) or plan.file.train.trains_text else ""
    if plan.judging and plan.model.family.has_vae:
        text = ", plus the VAE and all text encoders at each checkpoint"
    return (
        f"{'Memory':<8}roughly {estimate / 2**30:.1f} GiB a GPU for one image at a time{text}; "
        "larger batches are split to fit"
    )
