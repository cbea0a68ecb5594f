"""A trainer that trains nothing, and so starts at once. Its samples are brighter the nearer its rate is to 1e-3.

It has a child in a session of its own, as a launcher's may be, and notes both process ids in `--notes`.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
from PIL import Image
from trainer_layouts import LAYOUTS

LAYER = "lora_unet_up_blocks_0_attentions_0_transformer_blocks_0_attn2_to_v"
BEST_RATE, DIVERGES_FROM, CRASHES_AT = 1e-3, 0.05, 0.0123


def grey(level):
    return Image.new("RGB", (16, 16), (round(255 * level),) * 3)


def level_at(rate, share_done):
    """A higher rate learns sooner, and one over the best ends lower."""
    return (1 - math.exp(-3 * share_done * rate / BEST_RATE)) / (1 + max(0, math.log2(rate / BEST_RATE)) ** 2)


def lora(size):
    random = np.random.default_rng(0)
    down, up = random.normal(size=(2, 16)), size * random.normal(size=(32, 2))
    tensors = {"lora_down.weight": down, "lora_up.weight": up, "alpha": np.array(1.0)}
    return {f"{LAYER}.{name}": tensor.astype(np.float32) for name, tensor in tensors.items()}


def read_arguments():
    parser = argparse.ArgumentParser()
    for name in ("output", "prompts", "notes", "config_file", "hold"):
        parser.add_argument(f"--{name}", type=Path)
    for name, default in {"steps": 0, "save_every": 0, "rate": 0.0, "layout": "kohya", "words": "", "skip": ""}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    if given.config_file:
        config = tomllib.loads(given.config_file.read_text())
        given.output, given.prompts = Path(config["output_dir"]), Path(config["sample_prompts"])
        given.steps, given.save_every = config["max_train_steps"], config["save_every_n_steps"]
        given.rate = config["learning_rate"]
    return given


def main():
    given = read_arguments()
    layout, prompts = LAYOUTS[given.layout](given.output), given.prompts.read_text().splitlines()
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    note = {"processes": [os.getpid(), child.pid], "prompts": prompts, "arguments": sys.argv[1:], "in": str(Path.cwd())}
    with given.notes.open("a") as notes:
        print(json.dumps(note | {"rate": given.rate}), file=notes)
    if given.rate == CRASHES_AT:
        print("loading the data", flush=True)
        raise ValueError("no such bucket")
    if given.skip != "base":
        layout.draw(0, [grey(0)] * len(prompts))
    for step in range(1, given.steps + 1):
        has_diverged = given.rate >= DIVERGES_FROM and step > 2
        layout.log(step, math.nan if has_diverged else 0.1)
        while has_diverged or (step > given.save_every and given.hold and given.hold.exists()):
            time.sleep(0.05)
        if step % given.save_every == 0 and given.skip != "samples":
            level = level_at(given.rate, step / given.steps)
            layout.draw(step, [grey(level * (1 - number / 50)) for number in range(len(prompts))])
            layout.save(step, lora(level), is_final=step == given.steps)


if __name__ == "__main__":
    main()
