"""Why torch can't use the NVIDIA card that a machine has. torch itself only falls back to the CPU, or fails later."""

import os
import re
import shutil
import subprocess

import torch

from trainable.errors import SweepError

_INSTALL = "as https://pytorch.org/get-started/locally shows"


def why_the_card_is_unusable() -> str | None:
    """The cause and its remedy. None if torch can use the card, or if there is none that it should use."""
    if torch.cuda.is_available():
        return _lack_of_kernels()
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (tool := shutil.which("nvidia-smi")):
        return None
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, errors="replace", check=False)
    first_line = answer.stdout.partition("\n")[0].strip()
    if "version mismatch" in first_line:
        return "this machine's NVIDIA driver has been updated, and the old one is still loaded. Restart the machine."
    if answer.returncode or not first_line:  # the tool is installed, and finds no card
        return None
    card, _, driver = first_line.rpartition(", ")
    if torch.version.cuda is None:
        return f"this machine has a GPU ({card}), but this torch has no CUDA. Install one that has, {_INSTALL}."
    return (
        f"torch is built for CUDA {torch.version.cuda}, and can't use this machine's {card} with its driver, {driver}. "
        f"Update the driver, or install a torch for an older CUDA, {_INSTALL}."
    )


def refuse_an_unusable_card() -> None:
    """Stops before a large model is loaded on the CPU by mistake."""
    if cause := why_the_card_is_unusable():
        raise SweepError(f"It can't train on a GPU: {cause} To use the CPU, set resources.gpus_per_worker to 0.")


def _lack_of_kernels() -> str | None:
    """A card runs its own generation's kernels, or compiles those that an earlier one has left as PTX."""
    card, built_for = torch.cuda.get_device_properties(0), " ".join(torch.cuda.get_arch_list())
    binaries, ptx = ([int(major) for major in re.findall(rf"{kind}_(\d+)\d", built_for)] for kind in ("sm", "compute"))
    if not binaries or card.major in binaries or any(major <= card.major for major in ptx):  # ROCm lists neither
        return None
    age = "an older" if card.major < min(binaries) else "a newer"
    return f"this torch has no kernels for the {card.name}. Install one for {age} CUDA, {_INSTALL}."
