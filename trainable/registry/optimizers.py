"""The optimizers. Each one's tensor code is the module of its name in `trainable.optim`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OptimizerKind:
    """What planning needs to know of an optimizer."""

    name: str
    state_bytes: int  # for each trained weight
    beta2: float = 0.999  # its default
    keys: tuple[str, ...] = ()  # the `train` keys that not every optimizer takes
    package: str | None = None  # that must be installed for it
    ignores: tuple[str, ...] = ()  # the usual keys that mean nothing to it
    finds_its_rate: bool = False  # so that learning_rate is a multiplier, and there is only one
    averages: bool = False  # its own weights, in the place of a schedule
    matrices_only: bool = False

    @property
    def least_rate(self) -> float:
        return 0.01 if self.finds_its_rate else 0


OPTIMIZERS = {
    optimizer.name: optimizer
    for optimizer in (
        OptimizerKind("adamw", state_bytes=8, keys=("amsgrad",)),
        OptimizerKind("lion", state_bytes=4, beta2=0.99),
        OptimizerKind("adamw_8bit", state_bytes=2, package="bitsandbytes"),
        OptimizerKind("prodigy", state_bytes=16, package="prodigyopt", finds_its_rate=True),
        OptimizerKind("adamw_schedule_free", state_bytes=8, package="schedulefree", averages=True),
        OptimizerKind("adafactor", state_bytes=0, ignores=("beta1", "beta2", "adam_epsilon")),
        OptimizerKind("muon", state_bytes=4, ignores=("beta2", "adam_epsilon"), matrices_only=True),
    )
}
