"""What stopping trials early saved."""

from dataclasses import dataclass

from search.store.results import Results


@dataclass(frozen=True)
class Savings:
    """The images and the time that a sweep didn't spend, beside those that it did."""

    trained: int  # images
    by_pruning: int  # or by ending a trial at its peak
    by_divergence: int
    seconds: float

    @property
    def share(self) -> float:
        saved = self.by_pruning + self.by_divergence
        return saved / (self.trained + saved) if saved else 0.0


def savings(results: Results) -> Savings:
    """What a sweep saved against running every trial to the end, each at its own speed."""
    records, most = list(results.records.values()), results.manifest.budget.max_images
    diverged = [record for record in records if record.status == "diverged"]
    pruned = [record for record in records if record.status == "pruned" or (record.length or most) < most]
    return Savings(
        trained=sum(record.images_seen for record in records),
        by_pruning=sum(most - record.images_seen for record in pruned),
        by_divergence=sum(most - record.images_seen for record in diverged),
        seconds=sum(record.seconds * (most / max(1, record.images_seen) - 1) for record in pruned + diverged),
    )
