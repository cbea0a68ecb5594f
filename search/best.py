"""best/: the winner's weights, and a sweep file that trains them again."""

import io
import shutil
from typing import Any

from ruamel.yaml import YAML

from search.export import export_weights
from search.records import Record, Results
from search.sweepfile.schema import Header
from search.verdict import judge
from trainable.config import DataSettings
from trainable.files import write_text


def write_best(results: Results) -> None:
    folder, verdict = results.folder / "best", judge(results)
    if (winner := verdict.winner) is None:
        if verdict.vetoes:  # a vetoed winner's files stay in its trial's folder
            shutil.rmtree(folder, ignore_errors=True)
        return
    export_weights(results, winner.first, "diffusers", folder / results.weights(winner.first).name)
    write_text(folder / "recipe.yaml", recipe_file(results, winner.first, f"{results.manifest.name}-best"))


def recipe_file(results: Results, record: Record, name: str) -> str:
    settings, recipe = results.manifest.settings, record.recipe
    search = results.manifest.budget.model_dump() | {"seed": settings["search"]["seed"]}
    if record.status == "pruned" and recipe.lr_scheduler == "constant":
        search["max_images"] = record.images_seen
    content: dict[str, Any] = {key: settings[key] for key in Header.model_fields if settings[key]} | {
        "name": name,
        "data": DataSettings(**settings["data"]).model_dump(exclude_defaults=True),
        "train": recipe.essentials(),
        "search": search,
    }
    text, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.dump(content, text)
    return (
        f"# Trial {record.trial} of {results.manifest.name}. "
        f"`diffsweep train` on this file runs it again.\n{text.getvalue()}"
    )
