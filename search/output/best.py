"""best/: the winner's weights, and a sweep file that trains them again, or the name of the file that they are from."""

import io
import math
import re
from itertools import chain, count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from search.output.ending import still_to_come
from search.output.export import export_weights, strength_in, was_exported_from
from search.output.pick_findings import whose_choice
from search.output.wording import results_flag
from search.store.files import BEST, BEST_RECIPE, BEST_SOURCE, PREVIOUS, REPORT, Store
from search.store.locations import short
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.schema import Header, Samples
from search.verdict.decision import Verdict
from search.verdict.weight_retention import surplus_weights
from trainable.config import DERIVED_KEYS, DataSettings
from trainable.errors import InputError
from trainable.formats.buckets import address_of
from trainable.formats.files import is_whole_tensor_file
from trainable.windows import shell_words


def winning_weights(results: Results, winner: Record) -> list[Path]:
    """The winner's files in best/ if those have been written, and otherwise the trial's own."""
    if not _is_in_best(results, winner):
        return [results.weights(winner)]
    return [results.store.file(name) for name in results.manifest.best_weights if results.store.exists(name)]


def set_aside_an_outdated_best(results: Results, verdict: Verdict) -> str | None:
    """Moves best/ and the report away unless they show a final verdict, and returns a line that says so.

    Call it before any work, so that no way of ending a run leaves them to pass for its outcome.
    """
    store = results.store
    is_final = not still_to_come(results, verdict)
    if not store.exists(_account_in_best(results)):
        if not is_final:
            store.remove(REPORT)  # which can only say that nothing has won
        return None
    if is_final and verdict.winner and _is_in_best(results, verdict.winner.first):
        return None
    _clear_previous(results)
    if (trial := _trial_in_previous(results)) is not None:  # whose only copy this is
        _move_a_verdict(results, f"{PREVIOUS}/", _new_folder_in_previous(store, trial))
    _move_a_verdict(results, "", f"{PREVIOUS}/")
    return f"Until there is a new verdict, the last one's files are in {short(store.path(PREVIOUS))}."


def _trial_in_previous(results: Results) -> int | None:
    return _trial_of(results.store, f"{PREVIOUS}/{_account_in_best(results)}")


def _new_folder_in_previous(store: Store, trial: int) -> str:
    """A folder that holds nothing yet, named for this trial. It ends in a slash."""
    endings = chain([""], (f"-{number}" for number in count(2)))
    folders = (f"{PREVIOUS}/trial-{trial}{ending}/" for ending in endings)
    return next(folder for folder in folders if not store.find(f"{folder}*"))


def _move_a_verdict(results: Results, source: str, target: str) -> None:
    """Moves best/ and the report from one folder to another. Each ends in a slash, unless it is the sweep's own."""
    for name in _written_for_a_verdict(results):
        if results.store.exists(source + name):
            results.store.move(source + name, target + name)
    results.store.remove_if_empty(source + BEST)


def _is_in_best(results: Results, record: Record) -> bool:
    """Whether best/ holds the very weights that stand for this trial, at their present strength."""
    if _trial_of(results.store, _account_in_best(results)) != record.trial or not (paths := _exports_in(results, "")):
        return False
    return all(
        is_whole_tensor_file(path)
        and was_exported_from(path, record.weights, record, results)
        and strength_in(path) == record.strength
        for path in paths
    )


def _exports_in(results: Results, folder: str) -> list[Path]:
    names = (folder + name for name in results.manifest.best_weights)
    return [results.store.file(name) for name in names if results.store.exists(name)]


def _account_in_best(results: Results) -> str:
    """The file that says whose the weights in best/ are."""
    return BEST_SOURCE if results.manifest.ranks_files else BEST_RECIPE


def _trial_of(store: Store, account: str) -> int | None:
    """The trial that such a file is of, if it is there."""
    found = re.match(rb"# Trial (\d+) ", store.read(account)) if store.exists(account) else None
    return int(found[1]) if found else None


def require_weights(results: Results, verdict: Verdict, record: Record) -> None:
    """Raises if a trial's weights are gone, with the way to get them back. For a loser, it writes a recipe for that."""
    if results.has_weights(record):
        return
    if record.source and record.moment:
        why = "Its file is gone too."
        if record.source.is_still_there:
            why = f"Only the best few are copied. Its file is {short(Path(record.source.path))}."
        raise InputError(f"There is no copy of trial {record.trial}, from {record.moment}. {why}")
    if record.source:
        why = record.reason or "Its copy wasn't kept, or is damaged. Ranking it again makes another."
        raise InputError(f"There are no weights of trial {record.trial}, {record.source.path}. {why}")
    if not record.evaluations:
        raise InputError(f"Trial {record.trial} has no weights: it is {record.status}, and never passed a validation.")
    manifest = results.manifest
    remedy = "Running the sweep again trains them again."
    if manifest.ending == "out_of_time" or manifest.seconds > 3600 * (results.search.max_hours or math.inf):
        remedy = "Running the sweep again, with a higher search.max_hours, trains them again."
    if not verdict.winner or record.trial != verdict.winner.trial:
        name, file = f"{results.manifest.name}-{record.trial}", f"{record.folder}/recipe.yaml"
        results.store.write(file, recipe_file(results, record, name))
        command = f"diffsweep train {shell_words(short(results.store.path(file)))}{results_flag(results)}"
        remedy = f"`{command}` trains them again, as the sweep {name}."
    is_surplus = record.trial in {each.trial for each in surplus_weights(results, verdict)}
    lost = "weren't kept (see search.keep_weights)" if is_surplus else "are damaged or gone"
    raise InputError(f"The weights of trial {record.trial}, {results.weights(record)}, {lost}. {remedy}")


def write_best(results: Results, verdict: Verdict) -> None:
    """Writes the winner's weights and recipe to best/, in the place of the last verdict's."""
    if verdict.winner is None:
        return
    store, name, winner = results.store, results.manifest.name, verdict.winner.first
    require_weights(results, verdict, winner)
    if not _is_in_best(results, winner):
        set_aside_an_outdated_best(results, verdict)
    for path in export_weights(
        results, winner, "diffusers", store.path(f"{BEST}/{winner.recipe.method_spec.weights_file}")
    ):
        store.publish(f"{BEST}/{path.name}")
    if winner.source:
        source = "was this file, before it was overwritten" if winner.source.is_overwritten else "is this file"
        account = f"# Trial {winner.trial} of {name} {source}, at strength {winner.strength:g}:\n{winner.source.path}\n"
    else:
        account = recipe_file(results, winner, f"{name}-best")
    pending = still_to_come(results, verdict)
    if verdict.pick:
        account += f"# It wins {whose_choice(verdict)}.\n"
    elif pending:
        account += f"# This trial only leads, and another may win. Still to come: {pending}.\n"
    store.write(_account_in_best(results), account)
    if not pending:
        _clear_previous(results)


def _clear_previous(results: Results) -> None:
    """Deletes the last verdict's files, unless they hold the only copy of its winner's weights."""
    store, trial = results.store, _trial_in_previous(results)
    if trial not in results.records:
        return
    exports = _exports_in(results, f"{PREVIOUS}/")
    has_other_copies = all(_has_another_copy(results, path, results.records[trial]) for path in exports)
    if not has_other_copies and not results.manifest.watched:  # whose leader changes often, and has its own copies
        return
    for name in _written_for_a_verdict(results):
        store.remove(f"{PREVIOUS}/{name}")
    store.remove_if_empty(f"{PREVIOUS}/{BEST}")
    store.remove_if_empty(PREVIOUS)


def _has_another_copy(results: Results, exported: Path, record: Record) -> bool:
    """Whether the trial still has the very weights that an export was made of. One that is damaged holds nothing."""
    if not is_whole_tensor_file(exported):
        return True
    saved = map(record.weights_at, record.saved)
    own = [weights for weights in saved if was_exported_from(exported, weights, record, results)]
    return any(results.store.has_whole_tensors(weights.file) for weights in own)


def _written_for_a_verdict(results: Results) -> list[str]:
    """The files of a verdict. They are named one by one, so that whatever a user put beside them is left alone."""
    return [*results.manifest.best_weights, REPORT, _account_in_best(results)]


def recipe_file(results: Results, record: Record, name: str) -> str:
    """The text of a sweep file, with this name, that trains one trial again."""
    settings, recipe = results.manifest.settings, record.recipe
    search = results.manifest.budget.model_dump(exclude=DERIVED_KEYS) | {"seed": settings["search"]["seed"]}
    # Trained further, it might end on other weights than those that pictures or a person chose.
    was_chosen = results.objective.by_pictures or record.weights.images != record.kept_images
    ends_at_its_weights = bool(record.length) or (was_chosen and record.weights.images < record.images_seen)
    if (record.status == "pruned" or ends_at_its_weights) and recipe.lr_scheduler == "constant":
        recipe = recipe.model_copy(
            update={"warmup_images": recipe.warmup_of(search["max_images"]), "warmup_share": 0.0}
        )
        search["max_images"] = record.weights.images if ends_at_its_weights else record.images_seen
        search["min_images"] = min(search["min_images"], search["max_images"])
    if not 0 < search["first_look"] < search["min_images"]:
        del search["first_look"]
    content: dict[str, Any] = {key: settings[key] for key in Header.model_fields if settings[key]} | {
        "name": name,
        "data": DataSettings(**settings["data"]).model_dump(exclude_defaults=True),
        "train": recipe.essentials(),
        "search": search,
    }
    if results.objective.by_pictures:  # which choose its checkpoint
        search["objective"] = settings["search"]["objective"]
        samples = Samples(**settings["samples"] | {"count": len(results.manifest.sample_prompts) or None})
        content["samples"] = samples.model_dump(exclude_defaults=True)
        content["data"].setdefault("validation", results.manifest.held_out)
    elif recipe.learns_the_subject_alone:
        of_the_subject = {"likeness_model", "likeness_of"}
        content["samples"] = Samples(**settings["samples"]).model_dump(include=of_the_subject)
    if settings["trainer"]["command"]:
        content["trainer"] = settings["trainer"] | {"final_round": results.manifest.loads_its_model}
    folders = content["data"].get("folders", [])
    for section in (content, content["data"], *folders, content["train"], content.get("samples", {})):
        section |= {
            key: address for key, value in section.items() if isinstance(value, str) and (address := address_of(value))
        }
    text, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.dump(content, text)
    function = results.objective.function
    where = f", from a folder where Python finds {function.partition(':')[0]}" if function else ""
    if record.images_seen < search["max_images"]:
        where += f", though past the {record.images_seen:,} images at which it was stopped"
    return (
        f"# Trial {record.trial} of {results.manifest.name}. "
        f"`diffsweep train` on this file runs it again{where}.\n{text.getvalue()}"
    )
