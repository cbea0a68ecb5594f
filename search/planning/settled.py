"""What a sweep that has already run brings to its next plan."""

from dataclasses import dataclass, field
from typing import Any

from trainable.config import Budget
from trainable.objective import Objective


@dataclass(frozen=True)
class Settled:
    """What a sweep keeps once it has started, whatever a new one would be given."""

    budget: Budget | None = None
    revisions: dict[str, str] | None = None
    defaults: dict[str, Any] = field(default_factory=dict)  # that have changed since, by keys like `data.validation`
    objective: Objective | None = None  # for a file that names none
    length_was_set: bool = False  # Whether the user chose the stored length. It may be a quick try's, so isn't kept.
    loads_its_model: bool | None = None
