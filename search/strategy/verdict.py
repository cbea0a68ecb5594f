"""Which recipe won. It follows from the records' values alone, never from how long a trial took."""

from dataclasses import dataclass

from search.store.records import Record, Results
from search.strategy.contender import Contender
from trainable.messages import UNFINISHED

FINALISTS = 3
_NEARLY_ALL = 0.97  # of the best value's gain, which a cheaper recipe must keep to win a tie
_MATERIALLY = 2  # times fewer images, or a smaller adapter


@dataclass(frozen=True)
class Verdict:
    ranking: list[Contender]  # those that may win, the best value first
    winner: Contender | None
    baseline: Contender | None
    vetoes: dict[int, str]  # why a trial with a score may not win
    saving: str = ""  # why the winner was preferred, if it isn't the best value

    @property
    def others(self) -> list[Contender]:
        return [each for each in self.ranking if each is not self.winner]

    @property
    def finalists(self) -> list[Contender]:
        return [self.winner, *self.others][:FINALISTS] if self.winner else []

    @property
    def ties(self) -> list[Contender]:
        return [each for each in self.others if self.winner and each.ties_with(self.winner)]


def judge(results: Results) -> Verdict:
    repeats: dict[int | None, list[Record]] = {}
    for record in results.records.values():
        repeats.setdefault(record.repeat_of, []).append(record)
    scored = [
        Contender(record, results.held_out, tuple(repeats.get(record.trial, ())))
        for record in repeats.get(None, [])
        if record.score is not None
    ]
    limit = results.search.max_drift
    vetoes = {each.trial: reason for each in scored if (reason := _veto(each, limit))}
    baseline = next((each for each in scored if each.trial == 0), None)
    # Until a trial has ended, it may yet diverge.
    ranking = _ranked([each for each in scored if each.trial not in vetoes and each.first.status not in UNFINISHED])
    if not ranking:
        return Verdict([], None, baseline, vetoes)
    # The best of many single runs is flattered by luck, so once it has been repeated the choice is among the repeated.
    completed = [each for each in ranking if each.first.status == "completed"]
    luckiest = min(completed, key=lambda each: each.first.cost, default=None)
    confirmed = [each for each in ranking if len(each.runs) > 1] if luckiest and len(luckiest.runs) > 1 else []
    confirmed = confirmed if len(confirmed) > 1 else []  # one alone is no choice
    best, *others = confirmed or ranking
    winner, saving = next(((each, saving) for each in others if (saving := _saving(each, best))), (best, ""))
    unconfirmed = [each for each in ranking if not confirmed or len(each.runs) == 1]
    return Verdict(confirmed + unconfirmed, winner, baseline, vetoes, saving)


def _ranked(contenders: list[Contender]) -> list[Contender]:
    """A recipe that was trained twice on one seed is no rival to itself."""
    by_recipe: dict[str, Contender] = {}
    for each in sorted(contenders, key=lambda each: (each.cost, each.trial)):
        by_recipe.setdefault(each.first.recipe.model_dump_json(), each)
    return list(by_recipe.values())


def _saving(rival: Contender, best: Contender) -> str:
    """What makes a rival the better buy: it is as good, as far as anything shows, steady, and much cheaper."""
    if not 1 - rival.cost >= _NEARLY_ALL * (1 - best.cost) > 0 or not rival.is_stable or not rival.ties_with(best):
        return ""
    own, other = rival.first.recipe, best.first.recipe
    if (own.lora_targets, own.train_text_encoder) != (other.lora_targets, other.train_text_encoder):
        return ""  # the records don't say which adapter is the smaller
    images, others_images = (max(run.best.images for run in each.runs if run.best) for each in (rival, best))
    if images > others_images or own.lora_rank > other.lora_rank:
        return ""
    if own.lora_rank * _MATERIALLY <= other.lora_rank:
        return f"its adapter is smaller (rank {own.lora_rank}, against {other.lora_rank})"
    if images * _MATERIALLY <= others_images:
        return f"it gets there sooner ({images:,} images, against {others_images:,})"
    return ""


def _veto(contender: Contender, max_drift: float | None) -> str | None:
    if diverged := [repeat for repeat in contender.repeats if repeat.status == "diverged"]:
        return f"it diverged on another seed (trial {diverged[0].trial})"
    drift = contender.first.inspection and contender.first.inspection.drift
    if max_drift and drift and drift > max_drift:
        return f"its drift of {drift:.3g} is over search.max_drift, {max_drift:g}"
    return None
