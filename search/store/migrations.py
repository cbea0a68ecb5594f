"""Bringing a manifest or a record from each released format to the next. No other code here knows of earlier formats.

A migration works on plain JSON, and writes out what its format meant by each key that it lacked. So a default may
change, and a key may go. Files are migrated as they are read, and written anew only when their sweep carries on.
"""

import json
import math
from contextlib import suppress

from pydantic import RootModel

from search.planning.final_round import FINAL_ROUND
from search.store.backup_copies import DamagedError, read_stored
from search.store.files import BEST_RECIPE, BEST_SOURCE, PREVIOUS, RUN_IDS, TRIALS, Store, trial_folder
from trainable.errors import InputError
from trainable.formats.migrations import (
    FORMAT_3_JUDGE,
    FORMAT_VERSION,
    Stored,
    judgement_from_3,
    progress_from_3,
    progress_from_4,
)
from trainable.registry.methods import METHODS

_FORMAT_3_FINAL_ROUND = f"{FINAL_ROUND}-{FORMAT_3_JUDGE}"
_ALL_WEIGHTS = 10_000  # as many as a sweep can have trials

# What a sweep did before each of these keys existed.
_SETTINGS_BEFORE_3: dict[str, Stored] = {
    "data": {"folders": [], "trigger_word": None, "image_column": None, "caption_column": None, "source_column": None},
    "train": {
        "ema_decay": None,
        "warmup_share": 0.0,
        "lora_variant": "lora",
        "lora_init": "gaussian",
        "image_dropout": 0.05,
        "caption_dropout": 0.0,
        "noise_offset": 0.0,
        "masked_loss": False,
        "quantize": "none",
    },
    "search": {
        "objective": "loss",
        "searcher": "guided",
        "scheduler": "guided",
        "epochs": None,
        "keep_weights": None,
    },
    "resources": {"trials_per_worker": 1, "compile": False, "accelerator_type": None},
    "samples": {"guidance_scale": None, "negative_prompt": None, "prompt_model": None},
}
_RECIPE_BEFORE_4: Stored = {"offload_blocks": 0, "lokr_factor": None}
_RECIPE_BEFORE_5: Stored = {"background": "learned", "start_from": None}
_SAMPLES_BEFORE_5: Stored = {
    "face_model": "opencv/face_recognition_sface",
    "flow_shift": None,
    "low_noise_guidance_scale": None,
}
_AnyRecord = RootModel[Stored]


def migrated_manifest(manifest: Stored, store: Store) -> Stored:
    """A sweep.json of any released format, in the present one."""
    version = manifest["format_version"]
    _refuse_unknown(version, store)
    if version == 1:
        manifest = _manifest_from_1(manifest, store)
    if version <= 3:
        manifest = _manifest_from_3(manifest, store)
    if version <= 4:
        manifest = _manifest_from_4(manifest, store)
    return manifest


def migrated_record(record: Stored, store: Store) -> Stored:
    """A record.json of any released format, in the present one. Those before format 4 don't state their version."""
    if "format_version" in record:
        _refuse_unknown(record["format_version"], store)
    else:
        record = _record_from_3(record)
    return _record_from_4(record) if record["format_version"] == 4 else record


def migrated_votes(votes: Stored, store: Store) -> Stored:
    """A votes.json, which format 4 was the first to have."""
    _refuse_unknown(votes["format_version"], store)
    if votes["format_version"] == 4 and votes["pick"]:
        votes = votes | {"pick": _pick_from_4(votes["pick"], store)}
    return votes | {"format_version": 5}


def _refuse_unknown(version: int, store: Store) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{store.folder}: was written by a newer diffsweep (format {version}). Upgrade to read it.")
    if version == 2:
        raise InputError(f"{store.folder}: has format 2, which no release wrote. Run it again under another name.")


def _manifest_from_1(manifest: Stored, store: Store) -> Stored:
    """Format 1 kept every trial's weights, paid no heed to near-duplicates, and counted neither images nor trials."""
    numbers_in_mlflow = []
    with suppress(FileNotFoundError, ValueError):
        numbers_in_mlflow = [int(trial) for trial in json.loads(store.read(RUN_IDS))]
    return manifest | {
        "format_version": 3,
        "keeps_all_weights": True,
        "parts_lookalikes": True,
        "training_images": 0,
        "held_out": _held_out_in_1(manifest["settings"]["data"]["validation"], store),
        "judge_fingerprints": {},
        "next_trial": max(numbers_in_mlflow, default=-1) + 1,
    }


def _manifest_from_3(manifest: Stored, store: Store) -> Stored:
    """Format 3 had one judge for good, flags for what older sweeps did, and four fields for why a run ended."""
    manifest = dict(manifest)
    settings: Stored = {"image_encoder": None, "prediction_type": None, "imported_from": [], **manifest["settings"]}
    for section, values in _SETTINGS_BEFORE_3.items():
        settings[section] = values | settings[section]
    settings["train"] = _RECIPE_BEFORE_4 | settings["train"]
    search = settings["search"]
    by_pictures = search["objective"] != "loss"

    search.pop("learn_from", None)

    kept_defaults: Stored = {}
    settings["data"]["keep_near_duplicates"] = manifest.pop("parts_lookalikes", True)
    if settings["data"]["keep_near_duplicates"]:
        kept_defaults["data.keep_near_duplicates"] = True
    if manifest.pop("keeps_all_weights") and settings["train"]["method"] == "full" and search["keep_weights"] is None:
        kept_defaults["search.keep_weights"] = search["keep_weights"] = _ALL_WEIGHTS

    if by_pictures and settings["data"]["validation"] is None:
        kept_defaults["data.validation"] = None  # which holds out a tenth
    settings["data"]["frames"] = None
    settings["samples"] |= {"likeness_of": "auto", "model": None}

    trials_given_up = manifest.pop("trials_given_up", 0)
    endings = {
        "failures": manifest.pop("halted"),
        "out_of_time": manifest.pop("out_of_time", False),
        "no_time_for_more": trials_given_up and len(_records_in(store, searched=True)) >= manifest["planned_trials"],
    }
    if ":" in search["objective"]:  # its source wasn't recorded, so it can't be known to equal any other
        manifest["judge_fingerprints"] = manifest["judge_fingerprints"] | {"objective": manifest["id"]}
    base = manifest.pop("base_inspection")
    has_final_round = by_pictures or manifest["sample_prompts"] or search["max_drift"]
    return manifest | {
        "format_version": 4,
        "settings": settings,
        "kept_defaults": kept_defaults,
        "budget": {key: value for key, value in manifest["budget"].items() if key != "pictures"},
        "resolution": manifest.get("resolution", 0),
        "planned_trials": manifest["planned_trials"] + trials_given_up,
        "ending": next((reason for reason, holds in endings.items() if holds), None),
        "checkpoint_round": FORMAT_3_JUDGE if by_pictures else None,
        "final_round": _FORMAT_3_FINAL_ROUND if has_final_round else None,
        "race": None,
        "base_judgement": base and _inspection_from_3(base, base_quality=None),
    }


def _manifest_from_4(manifest: Stored, store: Store) -> Stored:
    """Format 4 judged no faces, and raced by other rules, so a race that it finished can't be replayed.

    A sweep that carries on is judged anew, and gets the face model and the number of trials that a new one would.
    """
    samples = manifest["settings"]["samples"] | _SAMPLES_BEFORE_5
    train = _RECIPE_BEFORE_5 | manifest["settings"]["train"]
    search = manifest["settings"]["search"] | {"first_look": None}
    data = manifest["settings"]["data"] | {"shuffle_tags": False, "keep_tags": 1, "lower_resolutions": []}
    trainer = {"command": None, "folder": None, "final_round": None}
    kept_defaults = {key: value for key, value in manifest["kept_defaults"].items() if key != "search.trials"}
    if manifest["family"].startswith("wan") and data["resolution"] is None:  # TI2V-5B's default was larger
        kept_defaults["data.resolution"] = manifest["resolution"]
    sections = {"samples": samples, "train": train, "search": search, "data": data, "trainer": trainer}
    return {key: value for key, value in manifest.items() if key != "ranks_files"} | {
        "format_version": 5,
        "checkpoints_from": "files" if manifest.get("ranks_files") else "worker",
        "settings": manifest["settings"] | sections,
        "budget": manifest["budget"] | {"first_look": 0},
        "photos_and_clips": manifest["training_images"] + (manifest["held_out"] if data["validation"] != 0 else 0),
        "start_digest": "",
        "subject_fingerprint": "",
        "kept_defaults": kept_defaults,
        "race_is_closed": manifest["checkpoint_round"] is not None and _has_finished_a_race(store),
        "last_winner": None,
        "defender": None,
    }


def _has_finished_a_race(store: Store) -> bool:
    """Format 4 noted final judgements once a race was over. A later run that was to change it set best/ aside first."""
    accounts = [store.read(name) for name in (BEST_RECIPE, BEST_SOURCE) if store.exists(name)]
    was_set_aside = not accounts and any(store.exists(f"{PREVIOUS}/{name}") for name in (BEST_RECIPE, BEST_SOURCE))
    only_leads = any(b"This trial only leads" in account for account in accounts)
    has_raced = any(record.get("final") or record.get("inspection") for record in _records_in(store))
    return has_raced and not was_set_aside and not only_leads


def _record_from_4(record: Stored) -> Stored:
    """Format 4 had three fields for a ranked file, and told the weights to export only by their final judgement."""
    record = progress_from_4(record) | {"format_version": 5, "source": None, "chosen": None}
    record["recipe"] = _RECIPE_BEFORE_5 | record["recipe"]
    path, is_overwritten = record.pop("file", None), record.pop("is_overwritten", False)
    if path:
        record["source"] = {"path": path, "is_overwritten": is_overwritten}
    if digest := record.pop("file_digest", None):
        record["saved"] = {0: digest}
    for name, judgements in record.get("rounds", {}).items():
        if name.startswith(FINAL_ROUND) and "-heat-" not in name:  # whose drift was always measured; NaN became null
            for judgement in judgements:
                judgement["is_broken"] = judgement.get("drift") is None
    if final := record.get("final"):
        record["chosen"] = {"weights": _weights_in_4(record, final["images"]), "strength": final.get("strength", 1.0)}
    return record


def _weights_in_4(record: Stored, images: int) -> Stored:
    folder, name = trial_folder(record["trial"]), METHODS[record["recipe"]["method"]].weights_file
    return {
        "file": f"{folder}/{name}" if images == record["kept_images"] else f"{folder}/checkpoints/{images}/{name}",
        "digest": record["saved"].get(images, ""),
        "trial": record["trial"],
        "images": images,
        "is_foreign": record["source"] is not None,
    }


def _pick_from_4(pick: Stored, store: Store) -> Stored | None:
    """Format 4 named a checkpoint by its images. If that had been deleted since, the trial's best stood for it."""
    chosen = pick["weights"]
    try:
        name = f"{trial_folder(chosen['trial'])}/record.json"
        record = read_stored(_AnyRecord, migrated_record, store, name).model_dump()
    except DamagedError:
        return None
    record["saved"] = {int(images): digest for images, digest in record["saved"].items()}
    images = chosen["images"] if chosen["images"] in record["saved"] else record["kept_images"]
    return {"weights": _weights_in_4(record, images), "strength": chosen["strength"], "by_vote": pick["by_vote"]}


def _record_from_3(record: Stored) -> Stored:
    """Format 3 kept a finalist's best strength alone, as its `inspection`. Format 1 differs only by lacking keys."""
    base_quality = record.get("base_quality", 0.0)
    recipe = _SETTINGS_BEFORE_3["train"] | _RECIPE_BEFORE_4 | record["recipe"]
    record = progress_from_3(record) | {"format_version": 4, "recipe": recipe}
    if inspection := record.pop("inspection"):
        record["final"] = _inspection_from_3(inspection, base_quality) | {"images": record["kept_images"]}
        record["rounds"] = record.get("rounds", {}) | {_FORMAT_3_FINAL_ROUND: [record["final"]]}
    return record


def _inspection_from_3(inspection: Stored, base_quality: float | None) -> Stored:
    """Format 3's final judgement as format 4's. `base_quality` is None for the base model's own."""
    judgement = {key: value for key, value in inspection.items() if key != "quality"}
    if quality := inspection.get("quality"):
        if base_quality is None:
            base_quality = math.fsum(quality["pictures"]) / len(quality["pictures"])
        judgement = judgement_from_3(quality, base_quality) | judgement
    return judgement


def _held_out_in_1(asked_for: object, store: Store) -> int:
    """Format 1 has only the rows of a trial's losses, of which an image has several where there are under four.

    Of the counts that give so many rows, this is the one that the file asked for, or else the smallest.
    """
    rows = max((len(record["base_losses"]) for record in _records_in(store)), default=0)
    counts = [count for count in range(1, rows + 1) if count * math.ceil(4 / count) == rows]
    return next((count for count in counts if count == asked_for), min(counts, default=1))


def _records_in(store: Store, searched: bool = False) -> list[Stored]:
    records = []
    for name in store.find(f"{TRIALS}/*/record.json"):
        with suppress(ValueError):  # the records' own reader reports damage
            records.append(json.loads(store.read(name)))
    return [record for record in records if not searched or record["repeat_of"] is None]
