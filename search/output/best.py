"""best/: the winner's weights, and a sweep file that trains them again."""

import io
import math
import shlex
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from search.config.schema import Header, Samples
from search.output.export import export_weights
from search.output.wording import results_flag
from search.store.files import BEST, BEST_RECIPE
from search.store.locations import short
from search.store.records import Record, Results
from search.strategy.finalists import spare_weights
from search.strategy.verdict import Verdict
from trainable.config import DERIVED_KEYS, DataSettings
from trainable.errors import InputError
from trainable.formats.buckets import address_of
from trainable.formats.files import is_whole_tensor_file


def best_weights(winner: Record) -> str:
    return f"{BEST}/{winner.recipe.method_spec.weights_file}"


def winning_weights(results: Results, winner: Record) -> Path:
    """The file in best/, unless the sweep has gone on since that was written: then the trial's own."""
    store = results.store
    is_current = store.exists(BEST_RECIPE) and store.read(BEST_RECIPE).startswith(f"# Trial {winner.trial} ".encode())
    in_best = store.file(best_weights(winner))
    return in_best if is_current and is_whole_tensor_file(in_best) else results.weights(winner)


def require_weights(results: Results, verdict: Verdict, record: Record) -> None:
    """Raises, with the way to get them back."""
    if results.has_weights(record):
        return
    if not record.evaluations:
        raise InputError(f"Trial {record.trial} has no weights: it is {record.status}, and never passed a validation.")
    is_spent = results.manifest.out_of_time or results.manifest.seconds > 3600 * (results.search.max_hours or math.inf)
    remedy = f"Running the sweep again{', with a higher search.max_hours,' * is_spent} trains them again."
    if not verdict.winner or record.trial != verdict.winner.trial:
        name, file = f"{results.manifest.name}-{record.trial}", f"{record.folder}/recipe.yaml"
        results.store.write(file, recipe_file(results, record, name))
        command = f"diffsweep train {shlex.quote(short(results.store.path(file)))}{results_flag(results)}"
        remedy = f"`{command}` trains them again, as the sweep {name}."
    is_spare = record in spare_weights(results, verdict)
    lost = "weren't kept (see search.keep_weights)" if is_spare else "are damaged or gone"
    raise InputError(f"The weights of trial {record.trial}, {results.weights(record)}, {lost}. {remedy}")


def write_best(results: Results, verdict: Verdict) -> None:
    store = results.store
    if verdict.winner is None:
        if verdict.vetoes:  # a vetoed winner's files stay in its trial's folder
            store.remove(BEST)
        return
    require_weights(results, verdict, winner := verdict.winner.first)
    with store.writing(best_weights(winner)) as scratch:
        export_weights(results, winner, "diffusers", scratch)
    store.write(BEST_RECIPE, recipe_file(results, winner, f"{results.manifest.name}-best"))


def recipe_file(results: Results, record: Record, name: str) -> str:
    settings, recipe = results.manifest.settings, record.recipe
    search = results.manifest.budget.model_dump(exclude=DERIVED_KEYS) | {"seed": settings["search"]["seed"]}
    if record.status == "pruned" and recipe.lr_scheduler == "constant":
        search["max_images"] = record.images_seen
    content: dict[str, Any] = {key: settings[key] for key in Header.model_fields if settings[key]} | {
        "name": name,
        "data": DataSettings(**settings["data"]).model_dump(exclude_defaults=True),
        "train": recipe.essentials(),
        "search": search,
    }
    if results.by_pictures:  # which choose its checkpoint
        search["objective"] = settings["search"]["objective"]
        content["samples"] = Samples(**settings["samples"] | {"count": results.manifest.budget.pictures}).model_dump(
            exclude_defaults=True
        )
    for section in (content, content["data"], *content["data"].get("folders", []), content.get("samples", {})):
        section |= {
            key: address for key, value in section.items() if isinstance(value, str) and (address := address_of(value))
        }
    text, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.dump(content, text)
    module, is_own, _ = settings["search"]["objective"].partition(":")
    where = f", from a folder where Python finds {module}" if is_own else ""
    return (
        f"# Trial {record.trial} of {results.manifest.name}. "
        f"`diffsweep train` on this file runs it again{where}.\n{text.getvalue()}"
    )
