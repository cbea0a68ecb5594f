"""The optimizers. Each one's tensor code is the module of its name in `trainable.optim`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OptimizerKind:
    name: str
    state_bytes: int  # for each trained weight
    beta2: float = 0.999  # its default
    keys: tuple[str, ...] = ()  # the `train` keys that not every optimizer takes
    package: str | None = None  # that must be installed for it


OPTIMIZERS = {
    optimizer.name: optimizer
    for optimizer in (
        OptimizerKind("adamw", state_bytes=8, keys=("amsgrad",)),
        OptimizerKind("lion", state_bytes=4, beta2=0.99),
        OptimizerKind("adamw_8bit", state_bytes=2, package="bitsandbytes"),
    )
}
