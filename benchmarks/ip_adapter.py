"""Whether an IP-Adapter on the bundled model follows reference pictures that it never saw.

python -m benchmarks.ip_adapter DIR

Every caption is `a photo`, so only the reference can say what to draw. DIR gets a sheet of references and samples.
"""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

from diffusers.utils import make_image_grid

from benchmarks.world.reading import read
from benchmarks.world.scenes import PLAIN, photograph, random_scene
from benchmarks.world.sweeping import SAMPLING
from tests.support.plans import finish, plan_of, write_sweep
from trainable.formats.tensor_files import load_tensors
from trainable.methods import attached
from trainable.runtime.worker import Worker

COUNTS = {"training": 600, "unseen": 48}
TRAITS = {
    "place": lambda each: each.place,
    "kind": lambda each: each.kind,
    "colour": lambda each: each.identity and each.identity.body,
}


def plan_for(root, scenes, folder):
    (root / folder).mkdir(parents=True, exist_ok=True)
    for number, scene in enumerate(scenes[folder]):
        photograph(scene).save(root / folder / f"{number}.png")
    sections = {
        "image_encoder": "google/siglip-base-patch16-224",
        "data": {"prompt": "a photo", "resolution": 32, "validation": 0 if folder == "unseen" else 8},
        "train": {"method": "ip_adapter", "learning_rate": 3e-3, "batch_size": 16, "lr_scheduler": "cosine"},
        "search": {"max_images": 16_000, "min_images": 4000},
    }
    return plan_of(write_sweep(root / f"{folder}.yaml", "builtin:toybox", root / folder, **sections))


def main(root):
    random = Random(0)
    scenes = {
        name: [replace(random_scene(random), style=PLAIN) for _ in range(count)] for name, count in COUNTS.items()
    }
    plan = plan_for(root, scenes, "training")
    recipe = plan.recipe_with({})
    trial = finish(Worker(plan.setup, use_gpu=False), recipe, root / "trial")
    print(f"{trial.status} in {trial.seconds:.0f} s, with a score of {trial.best.score:.3f}")

    warm = Worker(plan_for(root, scenes, "unseen").setup, use_gpu=False).warm
    references = warm.setup.dataset.training
    truths = [scenes["unseen"][int(Path(each.path).stem)] for each in references]

    def draw():
        return warm.cache.draw(["a photo"] * len(references), range(len(references)), 32, SAMPLING, references)

    samples = {"the base model": draw()}
    with attached(warm.model, recipe) as adapter:
        adapter.load(load_tensors(root / "trial" / recipe.method_spec.weights_file)[0])
        samples["the adapter"] = draw()
    for name, pictures in samples.items():
        pairs = list(zip(map(read, pictures), truths, strict=True))
        shares = {trait: fmean(of(seen) == of(truth) for seen, truth in pairs) for trait, of in TRAITS.items()}
        print(f"{name} has the reference's", ", ".join(f"{trait} in {share:.0%}" for trait, share in shares.items()))
    rows = [list(map(photograph, truths)), *samples.values()]
    make_image_grid([each for row in rows for each in row[:16]], len(rows), 16, resize=96).save(root / "sheet.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
