"""What has changed in a sweep file since it last ran, and whether the sweep can go on under it."""

from collections.abc import Iterable, Iterator
from typing import Any

from search.planning.checkpoint_source import COMMAND, CheckpointSource
from search.planning.plan import Plan
from search.planning.starting_lora import START_KEY
from search.store.bucket_store import store_at
from search.store.files import INPUTS, MANIFEST, Store
from search.store.going_on import as_flags, from_the_winner, next_name
from search.store.manifest import Manifest, manifest_of, read_manifest
from search.store.records import has_results
from search.sweep_file.schema import SECTIONS, Samples
from search.sweep_file.space import dimensions, extremes, shown
from trainable.config import DERIVED_KEYS, MEMORY_KEYS, Budget, Recipe
from trainable.data.own_output import PHOTO_SHEET, RATE_PLOT
from trainable.errors import InputError, Problem

_KEYS_THAT_CHANGE_THE_DATA = (
    "prompt",
    "trigger_word",
    "caption_column",
    "resolution",
    "frames",
    "aspect_buckets",
    "validation",
    "keep_near_duplicates",
)


def changes_since_last_run(plan: Plan) -> list[str]:
    """A line for each edit. Raises InputError for any that would make new scores incomparable with the old."""
    store = store_at(plan.folder)
    old, new = read_manifest(store), manifest_of(plan)
    if old is None or not has_results(store):  # a set-up that never worked may be mended in place
        return []
    if refused := list(incomparable(old, new)):
        why = f"so new scores couldn't be compared with those in {plan.folder}"
        remedy = f"Put it back to carry {old.name} on, or start another sweep with a new `name`."
        if all(key.startswith("data.") for _, key in refused) and (start := from_the_winner(store, old)):
            remedy += f" To go on from its winner, add `{as_flags({'name': next_name(store, old), **start})}`"
        raise plan.file.document.located(Problem(f"{what}, {why}. {remedy}", key) for what, key in refused)
    before, after = flat_settings(old), flat_settings(new)
    keys = [key for key in before | after if not key.startswith(("data.", START_KEY))]  # which count by their content
    changed = [key for key in keys if before.get(key) != after.get(key)]
    lines = [f"{key}: {shown(before.get(key))} → {shown(after.get(key))}" for key in changed]
    code_before, code_after = old.judge_fingerprints.get("objective"), new.judge_fingerprints.get("objective")
    if code_after and code_after != code_before and "search.objective" not in changed:
        lines.append(f"search.objective: the code of {after['search.objective']}")
    if old.config_digest and new.config_digest not in ("", old.config_digest):
        lines.append("imported_from: its content, which only new trials get")
    return lines


def refuse_a_foreign_folder(store: Store) -> None:
    """Raises if a folder with no manifest holds anything that diffsweep didn't put there."""
    foreign = [name for name in store.find("[!.]*") if name not in (RATE_PLOT, PHOTO_SHEET, INPUTS)]
    if foreign and not any(name.startswith(MANIFEST) for name in foreign):
        remedy = "Give the sweep another name, or name another folder with --results."
        raise InputError(f"{store.folder} holds files but no {MANIFEST}, such as {foreign[0]}. {remedy}")


def refuse_another_kind(store: Store, source: CheckpointSource) -> None:
    """Raises if checkpoints from two kinds of source would share a folder, such as a sweep's and a ranking's."""
    manifest = read_manifest(store)
    if manifest and manifest.checkpoint_source != source and has_results(store):
        holds = manifest.checkpoint_source.noun
        raise InputError(f"{store.folder} holds {holds}. To {source.verb} beside it, add --set name=ANOTHER.")


def incomparable(old: Manifest, new: Manifest) -> Iterator[Problem]:
    """Each difference between two manifests that changes what a trial would score."""
    before, after = flat_settings(old), flat_settings(new)

    def changed(section: str, keys: Iterable[str]) -> list[Problem]:
        names = (f"{section}.{key}" for key in keys)
        return [Problem(f"was {shown(before[name])}", name) for name in names if before[name] != after[name]]

    if old.checkpoints_from != new.checkpoints_from:
        yield Problem(f"names {old.checkpoint_source.noun} too", "name")
    if old.checkpoint_source == COMMAND and old.checkpoint_round != new.checkpoint_round:  # none can be drawn again
        edits = changed("samples", Samples.model_fields) or changed("search", ["objective"])
        yield from edits or [Problem("were judged otherwise, as by another release", "samples")]
    if old.loads_its_model != new.loads_its_model:
        yield Problem(f"was {shown(old.loads_its_model)}", "trainer.final_round")
    elif old.model_fingerprint != new.model_fingerprint:
        yield Problem(
            f"the model, its VAE or its image encoder isn't the one that the sweep ran on ({old.model_name})", "model"
        )
    if old.start_digest != new.start_digest:
        was = f"was another LoRA, which is kept as {before[START_KEY]}" if old.start_digest else "wasn't set"
        yield Problem(was, START_KEY)
    if old.subject_fingerprint and new.subject_fingerprint not in ("", old.subject_fingerprint):
        edits = changed("samples", ["likeness_of", "likeness_model"]) or [Problem("had other masks", "data.path")]
        for what, key in edits:
            yield Problem(f"{what}, which decided what train.background left out", key)
    yield from changed("data", ["random_flip", "lower_resolutions", "shuffle_tags", "class_prompt", "num_class_images"])
    if before["data.shuffle_tags"]:
        yield from changed("data", ["keep_tags"])
    if reseeded := changed("search", ["seed"]):
        yield from reseeded
    elif old.data_fingerprint != new.data_fingerprint:
        causes = changed("data", _KEYS_THAT_CHANGE_THE_DATA)
        if _uses_masks(old) != _uses_masks(new):
            causes.append(Problem("decides whether the score is masked too", "train.masked_loss"))
        yield from causes or [Problem("its images or captions have changed, or are now read otherwise", "data.path")]

    # A key that is or was searched may be pinned to any value: the trials differ in it already.
    searched = {*extremes(old.search_space), *extremes(new.search_space)} if old.space else set()
    if len({str(new.model_family.first_name_of(flat["train.lora_targets"])) for flat in (before, after)}) == 1:
        searched.add("lora_targets")  # another name for the same layers is no change
    free = {*searched, *MEMORY_KEYS, "start_from"}
    yield from changed("train", (key for key in Recipe.model_fields if key not in free))
    fixed = Budget.model_fields.keys() - DERIVED_KEYS
    is_single_constant_recipe = not old.space and not new.space and after["train.lr_scheduler"] == "constant"
    if is_single_constant_recipe and new.budget.max_images > old.budget.max_images:  # which just trains on
        fixed.remove("max_images")
    yield from changed("search", sorted(fixed))
    if old.objective.by_pictures != new.objective.by_pictures:  # one judge of pictures may take another's place
        yield from changed("search", ["objective"])


def _uses_masks(manifest: Manifest) -> bool:
    return any([manifest.settings["train"]["masked_loss"], *extremes(manifest.search_space).get("masked_loss", [])])


def flat_settings(manifest: Manifest) -> dict[str, Any]:
    """A sweep's settings by keys like `search.trials`, with its budget's defaults filled in."""
    flat = {f"{section}.{key}": value for section in SECTIONS for key, value in manifest.settings[section].items()}
    flat |= {f"search.{key}": value for key, value in manifest.budget if key not in DERIVED_KEYS}
    return flat | {f"space.{name}": str(dimension) for name, dimension in dimensions(manifest.search_space)}
