"""What `check` says a sweep will take of a card and of the disk. It imports torch."""

from search.config.card import Card, find_card, hungriest_recipe, keys_to_fit
from search.config.final_round import FINALISTS
from search.config.plan import Plan
from search.config.space import shown
from trainable.config import Recipe
from trainable.models.phases import frozen_dtype
from trainable.phrases import listed
from trainable.training.memory_estimate import CUDA_OVERHEAD, Footprint


def need_rows(plan: Plan) -> list[tuple[str, str]]:
    footprint = Footprint(plan.model, plan.dataset.resolution, plan.file.resources.trials_per_worker)
    recipe = hungriest_recipe(plan.file, footprint)
    phases = footprint.phases(recipe, bool(plan.judging))
    worst = max(phases, key=phases.__getitem__)
    peak = f"about {_gib(phases[worst])} a GPU at its peak, in {worst}, and {_gib(CUDA_OVERHEAD)} more for CUDA"
    rows = [("Memory", f"{peak}; larger batches are split to fit"), ("Disk", _disk(plan, footprint, recipe))]
    share = plan.file.resources.gpus_per_worker
    if share != 0 and (card := find_card()):
        card = card._replace(bytes=int(card.bytes * (share or 1)))
        if not card.holds(phases[worst]):
            here = f"this machine's {card.name} gives a trial {_gib(card.bytes)}, which is too little"
            rows.append(("Warning", f"{here}. {_remedy(card, footprint, recipe, plan)}"))
    return rows


def _remedy(card: Card, footprint: Footprint, recipe: Recipe, plan: Plan) -> str:
    if changes := keys_to_fit(card, footprint, recipe, bool(plan.judging)):
        return f"It would fit with {listed(f'`{key}: {shown(value)}`' for key, value in changes.items())} under train."
    half = recipe.model_copy(update={"mixed_precision": card.half_precision})
    if not card.holds(footprint.phases(half, False)["encoding text"]):
        return "Not even this model's text encoder fits on it."
    smaller = "a LoRA, or optimizer: adamw_8bit" if recipe.method_spec.whole_model else "a lower largest lora_rank"
    smaller = "a plain LoRA, which can be quantised" if recipe.is_dora else smaller
    return f"No way of holding the model is enough: it needs a lower data.resolution, or {smaller}."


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
        kept *= 2  # each with its second-best checkpoint
    copies = kept + 1 + (0 if method.whole_model else trials)  # with best/, and MLflow's
    checkpoint = weights * (1 + recipe.state_bytes / 4)
    examples = data.training + data.validation
    images = len(examples) + (data.settings.num_class_images if data.settings.class_prompt else 0)
    image_values, text_values = footprint.cached_values
    cache = 4 * image_values * images * (2 if data.settings.random_flip else 1)
    cache += frozen_dtype(recipe).itemsize * text_values * len({each.caption for each in examples})
    lasting = weights * copies + cache + (checkpoint * trials if search.keep_checkpoints else 0)
    return f"up to {_gib(lasting)} in the end, and {_gib(2 * checkpoint + weights)} more for each trial that is running"


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**27 else f"{max(1, size / 2**20):.0f} MiB"
