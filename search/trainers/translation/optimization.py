"""A job's optimizer, length, schedule and precision."""

import re
from typing import Any

from search.trainers.job import TrainingJob
from search.trainers.settings import Settings, typed_value
from trainable.phrases import listed
from trainable.registry.optimizers import OPTIMIZERS

# The trainers' names, as `_bare_name` spells them, with ours.
_OPTIMIZER_NAMES = {
    "adamw": "adamw",
    "adamw8bit": "adamw_8bit",
    "lion": "lion",
    "prodigy": "prodigy",
    "adafactor": "adafactor",
    "adamwschedulefree": "adamw_schedule_free",
    "schedulefreeadamw": "adamw_schedule_free",
    "muon": "muon",
}
# For an optimizer that we lack: a part of its name, with the nearest of ours. Any other becomes AdamW.
_NEAREST_OPTIMIZERS = {
    "prodigy": "prodigy",
    "dadapt": "prodigy",
    "lion": "lion",
    "schedulefree": "adamw_schedule_free",
}
_DEFAULT_WEIGHT_DECAYS = {"adamw": 0.01, "adamw_8bit": 0.01}  # the others have none
_USUAL_RATE = 1e-4
_HIGHEST_PLAUSIBLE_RATE = 0.01  # for an optimizer that doesn't find its own

# Our Prodigy always has these on, and our Adafactor always has these off.
PRODIGY_SWITCHES = ("use_bias_correction", "safeguard_warmup")
ADAFACTOR_SWITCHES = ("relative_step", "scale_parameter")

_CONSTANT_SCHEDULES = ("constant", "constant_with_warmup")
_DECAYING_SCHEDULES = ("linear", "cosine", "cosine_with_restarts")
_HALF_PRECISIONS = {"bf16": "bf16", "bfloat16": "bf16", "fp16": "fp16", "float16": "fp16"}
_FULL_PRECISIONS = ("", "no", "false", "fp32", "float", "float32", "tfloat32")


def set_optimizer(
    job: TrainingJob, their_name: str, rate: float, options: Settings, default_epsilon: float = 1e-8
) -> None:
    """Sets the optimizer, its rate and its options. One that diffsweep lacks becomes the nearest that it has."""
    bare_name = _bare_name(their_name)
    is_a_stand_in = bare_name not in _OPTIMIZER_NAMES
    name = _nearest_optimizer(bare_name) if is_a_stand_in else _OPTIMIZER_NAMES[bare_name]
    optimizer = OPTIMIZERS[name]
    if is_a_stand_in:
        job.note_a_stand_in(f"optimizer: {name} takes the place of {bare_name[:30]}, so the rate may not carry over.")

    if optimizer.finds_its_rate:
        is_unsuitable, suitable_rate = rate < optimizer.least_rate, 1.0
    else:
        is_unsuitable, suitable_rate = is_a_stand_in and rate > _HIGHEST_PLAUSIBLE_RATE, _USUAL_RATE
    if is_unsuitable:
        rate = suitable_rate
        job.notes.append(f"learning_rate: {rate:g} is used, which suits {name}.")

    job.train |= {"optimizer": name, "learning_rate": rate} | _read_options(name, options, default_epsilon)
    if name == "prodigy":
        _note_prodigys_switches(job, options)
    elif name == "adafactor":
        _replace_relative_steps(job, options)


def takes_epsilon(optimizer: str) -> bool:
    """Whether the other trainers can pass `eps` to this optimizer."""
    return optimizer != "lion" and "adam_epsilon" not in OPTIMIZERS[optimizer].ignores


def _bare_name(their_name: str) -> str:
    """Turns a name like bitsandbytes.optim.PagedAdamW8bit into adamw8bit."""
    name = their_name.lower().rpartition(".")[2].removeprefix("paged")
    return re.sub(r"[^a-z0-9]", "", name)


def _nearest_optimizer(bare_name: str) -> str:
    for part, name in _NEAREST_OPTIMIZERS.items():
        if part in bare_name:
            return name
    return "adamw"


def _read_options(name: str, options: Settings, default_epsilon: float) -> dict[str, Any]:
    """Returns the keys of `train` that an optimizer's options set."""
    optimizer = OPTIMIZERS[name]
    betas = re.findall(r"[\d.]+(?:[eE][-+]?\d+)?", str(options.get("betas") or ""))
    keys = {key: typed_value(beta) for key, beta in zip(("beta1", "beta2"), betas, strict=False)}
    for key in ("beta1", "beta2"):
        if options.number(key):
            keys[key] = options.number(key)
    if takes_epsilon(name):
        keys["adam_epsilon"] = options.number("eps", default=default_epsilon)
    if "amsgrad" in optimizer.keys:
        keys["amsgrad"] = options.flag("amsgrad")
    keys = {key: value for key, value in keys.items() if key not in optimizer.ignores}
    keys["weight_decay"] = options.number("weight_decay", default=_DEFAULT_WEIGHT_DECAYS.get(name, 0.0))
    return keys


def _note_prodigys_switches(job: TrainingJob, options: Settings) -> None:
    switched_off = [key for key in PRODIGY_SWITCHES if not options.flag(key)]
    if switched_off:
        verb = "is" if len(switched_off) == 1 else "are"
        job.notes.append(f"optimizer: {listed(switched_off)} {verb} always on here.")


def _replace_relative_steps(job: TrainingJob, options: Settings) -> None:
    switched_on = [key for key in ADAFACTOR_SWITCHES if options.flag(key)]
    if switched_on:
        job.train["learning_rate"] = _USUAL_RATE
        job.note_a_stand_in(f"learning_rate: adafactor's relative steps aren't offered, so it is {_USUAL_RATE:g}.")


def set_length(job: TrainingJob, images: float | None = None, epochs: float | None = None) -> None:
    """Sets the length in images, if there are any, and otherwise in epochs."""
    if images:
        job.length = {"max_images": max(1, round(images))}
    else:
        job.length = {"epochs": epochs or 1}


def set_schedule(
    job: TrainingJob, name: str, warmup_images: float = 0, warmup_share: float = 0, cycles: int = 1
) -> None:
    """Sets the schedule, by diffusers' name for it. The length must be set already."""
    if name not in _CONSTANT_SCHEDULES + _DECAYING_SCHEDULES:
        job.note_a_stand_in(f"lr_scheduler: constant takes the place of {name[:30]}.")
    total_images = job.length.get("max_images")
    if total_images:
        warmup_images = min(total_images, warmup_images or warmup_share * total_images)
        warmup_share = 0
    job.train |= {
        "lr_scheduler": name if name in _DECAYING_SCHEDULES else "constant",
        "warmup_images": round(warmup_images),
        "warmup_share": min(warmup_share, 0.99),
        "lr_num_cycles": cycles if name == "cosine_with_restarts" else None,
    }


def set_precision(job: TrainingJob, written: str) -> None:
    name = written.lower().replace("_", "").removeprefix("torch.")
    job.train["mixed_precision"] = _HALF_PRECISIONS.get(name, "no")
    if name not in _HALF_PRECISIONS and name not in _FULL_PRECISIONS:
        job.notes.append(f"mixed_precision: it is off, since {written[:30]} is neither bf16 nor fp16.")
