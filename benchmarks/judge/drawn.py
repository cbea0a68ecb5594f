"""Scores the judge on drawn pictures whose truth is known, in a few seconds a set.

python -m benchmarks.judge.drawn FOLDER...

Each FOLDER holds sets that `benchmarks.judge.make_sets` made. A picture is right if it has the subject right, shows the
place that was asked for, and is no copy. The figures are:

- AUC: how often a right picture has a higher quality than another, over all of a set's checkpoints;
- credit: the mean quality of a wrong subject in the right place, over that of a right picture;
- pick: the right pictures of the checkpoint with the highest mean quality, over those of the best checkpoint.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas
from PIL import Image
from sklearn.metrics import roc_auc_score

import search


def pictures_in(strip: Path):
    image = Image.open(strip).convert("RGB")
    side = image.height
    return [image.crop((left, 0, left + side, side)) for left in range(0, image.width, side)]


def judged(folder: Path) -> pandas.DataFrame:
    """A row for each picture of each checkpoint, with its truth and what `search.judge` made of it."""
    truth = json.loads((folder / "truth.json").read_text())
    prompts, checkpoints = truth["prompts"], [name for name in truth["adapters"] if name != "base"]
    photos = {truth["caption"]: folder / "photos"} if "caption" in truth else folder / "photos"
    base = {prompt: [] for prompt in prompts}
    for prompt, picture in zip(prompts, pictures_in(folder / "base.png"), strict=True):
        base[prompt].append(picture)
    base = {prompt: pictures[:4] for prompt, pictures in base.items()}  # a sweep has three or four

    # Unless every prompt is for one subject, a picture's quality depends on the others of its checkpoint.
    is_mixed = not all("sks" in prompt for prompt in prompts)
    tables = []
    for names in [[name] for name in checkpoints] if is_mixed else [checkpoints]:
        pictures = [picture for name in names for picture in pictures_in(folder / f"{name}.png")]
        tables.append(search.judge(pictures, photos, prompts * len(names), base_pictures=base))
    table = pandas.concat(tables, ignore_index=True).assign(checkpoint=np.repeat(checkpoints, len(prompts)))
    for part in ("subject", "place", "original"):
        digits = "".join(truth["adapters"][name].get(part, "1" * len(prompts)) for name in checkpoints)
        table[part] = [digit == "1" for digit in digits]
    return table.assign(right=table.subject & table.place & table.original)


def figures(table: pandas.DataFrame) -> dict[str, float]:
    by_checkpoint = table.groupby("checkpoint")[["quality", "right"]].mean()
    of_right = table.quality[table.right].mean()
    return {
        "AUC": roc_auc_score(table.right, table.quality),
        "credit": table.quality[table.place & ~table.subject].mean() / of_right,
        "pick": by_checkpoint.right[by_checkpoint.quality.idxmax()] / by_checkpoint.right.max(),
        "best checkpoint": by_checkpoint.right.max(),
        "quality if right": of_right,
        "quality if a copy": table.quality[~table.original].mean(),
    }


def show(folders, tables):
    table = pandas.DataFrame(map(figures, tables), index=[folder.name for folder in folders])
    print(table.round(2).to_string())
    worlds = table.groupby(lambda name: name.partition("-")[0] if "-" in name else "others")
    print(worlds.mean().assign(**{"least pick": worlds.pick.min()}).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", type=Path, nargs="+")
    sets = [truth.parent for folder in parser.parse_args().folders for truth in sorted(folder.glob("*/truth.json"))]
    show(sets, map(judged, sets))
