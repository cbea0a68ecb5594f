"""A sweep file, its plan, and a trial on a worker. Nothing here needs Ray or MLflow."""

import json

from accelerate.state import AcceleratorState

from search.driver import make_plan
from search.sweep_file.reader import read_sweep_file
from trainable.messages import JudgeJob, Judgement, JudgeSettings, Progress, Sampling, TrainJob


def forget_accelerator():
    """Accelerate allows a process one precision. A sweep needs no more, but a test run does."""
    AcceleratorState._reset_state(reset_partial_state=True)


def write_sweep(path, model, images, **sections):
    content = {
        "model": str(model),
        "data": {"path": str(images), "prompt": "a sks toy", "resolution": 16},
        "train": {"learning_rate": 0.01, "batch_size": 2},
        "search": {"max_images": 16, "min_images": 8},
    }
    for name, values in sections.items():
        content[name] = content.get(name, {}) | values if isinstance(values, dict) else values
    path.write_text(json.dumps(content, indent=1))  # JSON is YAML
    return path


def plan_of(path, *overrides):
    return make_plan(read_sweep_file(path, overrides), path.parent / "results")


def finish(worker, recipe, folder):
    while isinstance(reply := worker.handle(TrainJob(recipe, folder)), Progress) and reply.status == "running":
        pass
    assert isinstance(reply, Progress), reply.traceback or reply.reason
    return reply


def judge_weights(worker, recipe, folder, judging=None, strength=1.0):
    """As a finalist's are. With no judging, it draws one picture."""
    judging = judging or JudgeSettings(("a <toy>",), Sampling(1))
    weights = folder / recipe.method_spec.weights_file
    reply = worker.handle(JudgeJob(judging, folder, weights=weights, recipe=recipe, strength=strength))
    assert isinstance(reply, Judgement), reply.traceback or reply.reason
    return reply
