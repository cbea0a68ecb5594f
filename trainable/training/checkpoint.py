"""Everything a trial needs to go on exactly. Its place in the data and its schedule follow from images seen."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from trainable.formats.migrations import FORMAT_VERSION, migrated_checkpoint
from trainable.formats.tensor_files import load_tensors, save_tensors
from trainable.messages import Progress
from trainable.training.divergence import Detector
from trainable.training.trainer import Trainer


def save_checkpoint(path: Path, trainer: Trainer, detector: Detector, progress: Progress) -> None:
    """Writes the weights, and the state of the optimizer, the scaler and the detector, to one file."""
    tensors: dict[str, torch.Tensor] = dict(trainer.parameters)

    def set_tensors_aside(tensor: torch.Tensor) -> dict[str, str]:
        name = f"optimizer.{len(tensors)}"
        tensors[name] = tensor.detach().to("cpu", copy=True)  # safetensors refuses the tables that 8-bit states share
        return {"tensor": name}

    scaler = trainer.accelerator.scaler
    state = {
        "format_version": FORMAT_VERSION,
        "optimizer": trainer.optimizer.state_dict()["state"],
        "groups": [_settings(group) for group in trainer.optimizer.param_groups],
        "average": trainer.average.ema.state_dict(),
        "scaler": scaler.state_dict() if scaler else None,
        "detector": asdict(detector),
        "progress": progress.model_dump(),
    }
    save_tensors(path, tensors, {"state": json.dumps(state, default=set_tensors_aside)})


def restore_checkpoint(path: Path, trainer: Trainer) -> tuple[Detector, Progress]:
    """Loads a checkpoint into a new trainer, and returns the rest of the trial's state."""
    tensors, metadata = load_tensors(path)

    def put_tensors_back(value: dict[str, Any]) -> Any:
        return tensors[value["tensor"]] if value.keys() == {"tensor"} else value

    state = migrated_checkpoint(json.loads(metadata["state"], object_hook=put_tensors_back))
    with torch.no_grad():
        for name, parameter in trainer.parameters.items():
            parameter.copy_(tensors[name])  # in place: loading an adapter anew would make a half-precision one
    moments = {int(index): value for index, value in state["optimizer"].items()}
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": moments})
    for group, stored in zip(trainer.optimizer.param_groups, state["groups"], strict=False):
        group.update(stored)
    trainer.average.ema.load_state_dict(state["average"])
    trainer.average.ema.to(trainer.model.device)
    if trainer.accelerator.scaler and state["scaler"]:
        trainer.accelerator.scaler.load_state_dict(state["scaler"])
    return Detector(**state["detector"]), Progress(**state["progress"])


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    """Some optimizers keep what they have learned here. The choice of kernel is left to the machine that resumes."""
    return {key: value for key, value in group.items() if key not in ("params", "fused", "foreach")}
