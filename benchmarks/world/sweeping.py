"""For the drawn world's clean jobs: `init`'s file for one, its sweep, and the truth of an adapter."""

import subprocess
import sys
from statistics import fmean

import torch
from ruamel.yaml import YAML

from search.driver import make_plan
from search.planning.starter_file import write_sweep_file
from search.sweep_file.reader import read_sweep_file
from trainable.messages import Sampling
from trainable.methods import attached
from trainable.training.warm_model import WarmModel

SAMPLING = Sampling(steps=8, guidance_scale=2.5)
# No sweep draws these.
CHOOSING_SEEDS, REPORTING_SEEDS = range(1100, 1148), range(2000, 2096)


def write_job(root, job):
    if not (root / f"{job.name}.yaml").exists():
        job.write_photos(root / job.name)
        write_inits_file(root, job, "builtin:toybox")


def write_inits_file(root, job, model):
    """`init`'s file for the job's folder, with only `samples` edited."""
    path = root / f"{job.name}.yaml"
    write_sweep_file(model, root / job.name, job.prompt, None, None, path)
    content = YAML().load(path)
    content["samples"] = {
        "prompts": job.sample_prompts,
        "steps": SAMPLING.steps,
        "guidance_scale": SAMPLING.guidance_scale,
    }
    YAML().dump(content, path)


def plan_of(root, job, *overrides):
    return make_plan(read_sweep_file(root / f"{job.name}.yaml", overrides), root / "results")


class Truth:
    """Says what share of an adapter's pictures show the job's subject or style where the prompt asks."""

    def __init__(self, root, job):
        self.job, self.plan = job, plan_of(root, job, "search.objective=loss", "data.validation=0")
        self.warm = WarmModel(self.plan.setup, torch.cuda.is_available())
        self.warm.model.keeps_the_vae = True

    def share_right(self, recipe, weights, strength, seeds=REPORTING_SEEDS):
        prompts = self.job.sample_prompts * (len(seeds) // len(self.job.sample_prompts))
        with attached(self.warm.model, recipe) as adapter:
            adapter.load(recipe.method_spec.at_strength(weights, strength))
            return fmean(map(self.job.is_right, self.warm.cache.draw(prompts, seeds, 32, SAMPLING), prompts))


def run_sweep(root, name, seed):
    flags = ["--set", f"name={name}-{seed}", "--set", f"search.seed={seed}", "--results", "results"]
    flags += ["--set", "resources.concurrent_trials=1", "--set", "resources.cpus_per_worker=1"]
    with (root / f"{name}-{seed}.log").open("a") as log:
        subprocess.run(
            [sys.executable, "-m", "search", "run", f"{name}.yaml", *flags], cwd=root, stdout=log, check=True
        )
