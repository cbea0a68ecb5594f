"""Whether a winner's recipe gives as good an adapter in diffusers' own script, run by the exported command.

python -m benchmarks.exported_recipe DIR

Put diffusers' examples/dreambooth/train_dreambooth_lora.py in DIR first. It needs torchvision.
"""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from PIL import Image
from safetensors.torch import load_file

from search.driver import train_and_judge
from search.output.recipe_export import export_recipe
from search.runner.sweep import Sweep
from search.store.resume import open_results
from tests.support.in_process import searching_here
from tests.support.plans import plan_of, write_sweep
from trainable.data.images import digits
from trainable.evaluation.score import score
from trainable.methods import attached
from trainable.training.warm_model import WarmModel

UNHEARD = SimpleNamespace(say=lambda _: None, changed=lambda _: None, advance=lambda _: None)


def main(root):
    """The digits are far from the bundled model's world, so even the script's narrow targets gain on them."""
    for folder, numbers in {"photos": range(100), "held-out": range(100, 116)}.items():  # the script holds none out
        (root / folder).mkdir(exist_ok=True)
        for number in numbers:
            Image.fromarray(digits()[number]).save(root / folder / f"{number}.png")
    sections = {
        "data": {"prompt": "a sks photo", "resolution": 32, "validation": "held-out"},
        "train": {"learning_rate": 1e-4, "batch_size": 4, "lora_rank": 16},
        "space": {"learning_rate": {"loguniform": [1e-3, 3e-2]}},
        "search": {"trials": 4, "max_images": 800, "min_images": 200, "confirm": 1},
        "samples": {"count": 0},
    }
    plan = plan_of(write_sweep(root / "sweep.yaml", "builtin:toybox", root / "photos", **sections))
    train_and_judge(sweep := Sweep(plan, open_results(plan), UNHEARD), searching_here)
    warm = WarmModel(plan.setup, use_gpu=False)

    def measured(recipe, weights):
        base = warm.reference(recipe).held_out
        with attached(warm.model, recipe) as adapter:
            adapter.load(
                {
                    name.replace("lora.down", "lora_A").replace("lora.up", "lora_B"): each
                    for name, each in load_file(weights).items()
                }
            )
            return f"{score(warm.validate(recipe), base):.3f}"

    winner = sweep.verdict.winner
    print(f"The baseline scores {sweep.records[0].score:.3f}. The winner: {winner.first.recipe.essentials()}")
    for record in winner.runs:
        _, warnings = export_recipe(sweep.results, record, "diffusers-command", command := root / f"{record.trial}.sh")
        subprocess.run(["sh", command], cwd=root, check=True, stdout=subprocess.DEVNULL)
        files = sweep.results.weights(record), root / "sweep" / "pytorch_lora_weights.safetensors"
        ours, theirs = (measured(record.recipe, each) for each in files)
        print(f"seed {record.recipe.seed}: ours {ours}; the script's {theirs}", *warnings, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
