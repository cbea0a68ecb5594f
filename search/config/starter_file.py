"""`init`: a commented sweep file for a model and a folder, made from the family's bundled one."""

import json
import os
import re
from pathlib import Path

from search.config.reader import BUNDLED
from trainable.errors import InputError
from trainable.formats.files import write_text
from trainable.models.source import read_model


def write_sweep_file(model: str, images: Path, prompt: str | None, base_model: str | None, output: Path) -> None:
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with --output.")
    if not images.is_dir():
        raise InputError(f"{images} isn't a folder.")

    def absolute(name: str) -> str:
        return str(Path(name).resolve()) if Path(name).exists() else name

    def as_written(name: str) -> str:
        """Inside the file's folder it is relative, so that it travels with a job's upload."""
        path = Path(absolute(name))
        return (
            os.path.relpath(path, output.resolve().parent)
            if path.is_relative_to(output.resolve().parent)
            else absolute(name)
        )

    source = read_model(absolute(model), base_model and absolute(base_model))
    text = (BUNDLED / f"{source.family.name}.yaml").read_text(encoding="utf-8")
    values = {
        "model": as_written(model),
        "  path": as_written(str(images)),
        "  prompt": prompt,
        "  resolution": source.native_resolution,
    }
    for key, value in values.items():
        line = "  # prompt: a photo of sks dog" if value is None else f"{key}: {json.dumps(value, ensure_ascii=False)}"
        if key == "model" and base_model:
            line += f"\nbase_model: {json.dumps(as_written(base_model), ensure_ascii=False)}"
        text = re.sub(rf"^{key}: .*?(?=  #|$)", line.replace("\\", "\\\\"), text, count=1, flags=re.MULTILINE)
    write_text(output, text)
