"""What `check` says a sweep will take of a card, of the host and of the disk. It imports torch."""

import psutil

from search.planning.card import Card, find_card, frames_without_offloading, hungriest_recipe, keys_to_fit
from search.planning.final_round import FINALISTS
from search.planning.plan import Plan
from search.sweep_file.space import shown
from trainable.config import Recipe
from trainable.models.phases import frozen_dtype
from trainable.phrases import listed, size_of
from trainable.training.memory_estimate import CUDA_OVERHEAD, Footprint
from trainable.training.unusable_card import why_the_card_is_unusable

_LIBRARY_BYTES = 2 * 2**30  # of torch, CUDA and the rest, in each worker


def need_rows(plan: Plan) -> list[tuple[str, str]]:
    data = plan.dataset
    sources = 1 + max(len(example.later_sources) for example in data.training)
    footprint = Footprint(plan.model, data.resolution, plan.file.resources.trials_per_worker, data.frames, sources)
    recipe = hungriest_recipe(plan.file, footprint)
    phases = footprint.phases(recipe, bool(plan.judging))
    worst = max(phases, key=phases.__getitem__)
    peak = f"about {size_of(phases[worst])} a GPU at its peak, in {worst}, and {size_of(CUDA_OVERHEAD)} more for CUDA"
    host, in_this_host = footprint.host_bytes(recipe) + _LIBRARY_BYTES, psutil.virtual_memory().total
    rows = [
        ("Memory", f"{peak}; larger batches are split to fit"),
        ("Host", f"about {size_of(host)} of the machine's own memory for each worker beside a GPU"),
        ("Disk", _disk(plan, footprint, recipe)),
    ]
    if host > in_this_host:
        too_little = f"this machine has {size_of(in_this_host)} of memory, which is too little to load the model."
        rows.append(("Warning", f"{too_little} {_remedy_for_the_host(footprint, recipe, in_this_host)}"))
    share = plan.file.resources.gpus_per_worker
    if share != 0 and (cause := why_the_card_is_unusable()):
        rows.append(("Warning", cause))
    if share != 0 and (card := find_card()):
        card = card._replace(free_bytes=int(card.free_bytes * (share or 1)))
        if not card.holds(phases[worst]):
            here = f"this machine's {card.name} has {size_of(card.free_bytes)} free for a trial, which is too little"
            rows.append(("Warning", f"{here}. {_remedy(card, footprint, recipe, plan)}"))
    return rows


def _remedy(card: Card, footprint: Footprint, recipe: Recipe, plan: Plan) -> str:
    changes = keys_to_fit(card, footprint, recipe, bool(plan.judging))
    shorter_clips_would_help = not changes or "offload_blocks" in changes
    frames = (
        frames_without_offloading(card, footprint, recipe, bool(plan.judging)) if shorter_clips_would_help else None
    )
    if changes:
        keys = listed(f"`{key}: {shown(value)}`" for key, value in changes.items())
        clash = ", and no resources.compile" if "offload_blocks" in changes and plan.file.resources.compile else ""
        remedy = f"It would fit with {keys} under train{clash}."
        if frames:
            remedy += f" Offloading is slow, and isn't needed with `frames: {frames}` under data."
        return remedy
    if frames:
        return f"It needs shorter clips: set `frames: {frames}` under data, and check it again."
    half = recipe.model_copy(update={"mixed_precision": card.half_precision(plan.model.family), "offload_blocks": 1})
    if not card.holds(footprint.phases(half, False)["encoding text"]):
        return "Not even this model's text encoder fits on it."
    smaller = "a LoRA, or optimizer: adamw_8bit" if recipe.method_spec.whole_model else "a lower largest lora_rank"
    smaller = "a plain LoRA, which can be quantised" if "quantize" in recipe.method_spec.cannot_use else smaller
    return f"No way of holding the model is enough: it needs a lower data.resolution, or {smaller}."


def _remedy_for_the_host(footprint: Footprint, recipe: Recipe, memory: int) -> str:
    for quantize in ("fp8", "nf4") if recipe.method_spec.takes("quantize") else ():
        if footprint.host_bytes(recipe.model_copy(update={"quantize": quantize})) + _LIBRARY_BYTES <= memory:
            return (
                f"It would fit with `quantize: {quantize}` under train, since each layer is then packed as it is read."
            )
    return "Add that much swap, or a page file on Windows. Under WSL, raise `memory` in .wslconfig."


def _disk(plan: Plan, footprint: Footprint, recipe: Recipe) -> str:
    search, data, method = plan.file.search, plan.dataset, recipe.method_spec
    trials, weights = plan.trials + search.repeats_of(plan.trials), 4 * footprint.trained_weights(recipe)
    others = search.losers_kept(method)
    kept = (
        trials
        if others is None
        else min(trials, max(FINALISTS, search.confirm) + 1 + search.repeats_of(plan.trials) + others)
    )
    if plan.judging and not method.whole_model:
        kept *= 3  # each with its second-best checkpoint, and its last
    copies = kept + 1 + (0 if method.whole_model else trials)  # with best/, and MLflow's
    checkpoint = weights * (1 + recipe.state_bytes / 4)
    examples = data.at_every_size + data.validation
    images = len(examples) + (data.settings.num_class_images if data.settings.class_prompt else 0)
    image_values, text_values = footprint.cached_values
    cache = 4 * image_values * images * (2 if data.settings.random_flip else 1)
    captions = {example.caption for example in examples}
    if tags := data.tag_shuffle:
        captions.update(caption for example in data.training for caption in tags.captions(example))
    cache += frozen_dtype(recipe).itemsize * text_values * len(captions)
    lasting = weights * copies + cache + (checkpoint * trials if search.keep_checkpoints else 0)
    while_running = size_of(2 * checkpoint + weights)
    return f"up to {size_of(lasting)} in the end, and {while_running} more for each trial that is running"
