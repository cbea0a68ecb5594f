"""What is printed before a sweep and after it."""

import shlex
from collections import Counter

from search import places
from search.findings import describe, findings, headline, is_over
from search.preflight import Plan
from search.records import Results
from search.space import dimensions, size
from search.verdict import judge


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
    pruning = f", pruned at {', '.join(map(str, budget.rungs))}" if file.space and budget.rungs else ""
    rows.append(
        ("Budget", f"{plan.trials} trial{'s' * (plan.trials > 1)} of up to {budget.max_images:,} images{pruning}")
    )
    rows += [("Warning", warning) for warning in data.warnings]
    if plan.trials > (recipes := size(file.space)) + 1:
        rows.append(("Warning", f"the space holds only {recipes} recipes, so trials will repeat. Lower search.trials."))
    forwards = len(data.validation) * budget.noise_levels * len(budget.checkpoints)
    if forwards > 1.5 * budget.max_images > 100:  # a trained image costs two or three
        rows.append(
            (
                "Warning",
                "scoring will take over a third of each trial. Hold fewer images out, or raise search.validate_every.",
            )
        )
    return [f"{label:<8}{text}" for label, text in rows]


def result_lines(results: Results) -> list[str]:
    verdict, manifest = judge(results), results.manifest
    lines = [headline(results, verdict)]
    if verdict.winner:
        lines.append(f"  {describe(results, verdict.winner.first)}")
    for finding in findings(results, verdict):
        lines.append(f"- {finding.text} {finding.action}".rstrip())
    hours = results.search.max_hours
    if not is_over(results) and hours and manifest.seconds > hours * 3600:
        lines.append("- The sweep stopped at search.max_hours. Raise it and run again to go on.")
    if (
        is_over(results)
        and verdict.winner
        and not manifest.sample_prompts
        and manifest.settings["samples"]["count"] is None
    ):
        lines.append(
            "- No samples were drawn, since they would cost over a tenth of the sweep. "
            "Set samples.count and run again for some."
        )
    return lines


def next_step_lines(results: Results) -> list[str]:
    folder, name = results.folder, shlex.quote(results.manifest.name)
    flag = "" if folder.parent in places.roots_to_read(None) else f" --results {shlex.quote(str(folder.parent))}"
    rows = [("Report", places.short(folder / "report.html")), ("Compare", f"diffsweep ui{flag}")]
    if winner := judge(results).winner:
        rows[:0] = [
            ("Weights", places.short(folder / "best" / results.weights(winner.first).name)),
            ("Recipe", places.short(folder / "best" / "recipe.yaml")),
        ]
        rows.append(
            ("Export", f"diffsweep export {name}{flag} --output {shlex.quote(f'{results.manifest.name}.safetensors')}")
        )
    return [f"{label:<8}{text}" for label, text in rows]


def memory_line(plan: Plan) -> str:
    from trainable.anatomy import STATE_BYTES, memory_estimate  # imports torch

    values_of = plan.file.values_of
    hungriest = max(values_of("optimizer"), key=STATE_BYTES.__getitem__)
    largest = plan.file.train.model_copy(update={"lora_rank": max(values_of("lora_rank")), "optimizer": hungriest})
    estimate = memory_estimate(plan.model, largest, plan.dataset.resolution)
    text = ", plus the CLIP encoders" if any(values_of("train_text_encoder")) or largest.trains_text else ""
    return (
        f"{'Memory':<8}roughly {estimate / 2**30:.1f} GiB a GPU for one image at a time{text}; "
        "larger batches are split to fit"
    )
