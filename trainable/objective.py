"""What decides between trials: the held-out loss, or the quality of their pictures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Objective:
    """A sweep's `search.objective`, and all that follows from it.

    Under any, the search lowers a cost, which is 1 for the base model: the score, or 1 less the quality gained.
    """

    name: str  # loss, pictures, or a user's own judge as module:function

    @property
    def by_pictures(self) -> bool:
        """Whether pictures decide, whoever judges them."""
        return self.name != "loss"

    @property
    def by_our_judge(self) -> bool:
        """Whether pictures decide, and the built-in judge gives their qualities."""
        return self.name == "pictures"

    @property
    def function(self) -> str | None:
        """The user's own judge, if that decides."""
        return self.name if ":" in self.name else None

    @property
    def measure(self) -> str:
        """What users see a trial's value called."""
        return "quality" if self.by_pictures else "score"

    @property
    def digits(self) -> int:
        """How many decimals a value deserves."""
        return 3 if self.by_pictures else 4

    @property
    def steering_key(self) -> str:
        """The key of Tune's results that searchers and schedulers minimise."""
        return "cost" if self.by_pictures else "score"

    def figure(self, value: float | None) -> str:
        """A value as every screen writes it, or nothing for None."""
        return "" if value is None else f"{value:z.{self.digits}f}"

    def value_of(self, cost: float, base_quality: float) -> float:
        """A cost as a score or a quality."""
        return base_quality + 1 - cost if self.by_pictures else cost


LOSS, PICTURES = Objective("loss"), Objective("pictures")
