"""Drawing a model's pictures and having them judged. Checkpoints, finalists and repeats all come through here."""

from collections.abc import Callable

import torch

from trainable.cache.encodings import Cache
from trainable.data.dataset import Dataset
from trainable.data.media import Medium
from trainable.data.order import HEATS, seed_of
from trainable.evaluation.samples import draw_samples, prompts_to_draw
from trainable.evaluation.set_judge import JudgedPictures, SetJudge
from trainable.messages import JudgeSettings


class SampleJudge(SetJudge):
    """Carries out one `JudgeSettings` on a loaded model, with whatever adapter that has at the time.

    Make it while no adapter is attached, since it draws the base model's pictures at once.
    """

    @torch.no_grad()
    def __init__(self, judging: JudgeSettings, cache: Cache, data: Dataset, heartbeat: Callable[[], None]) -> None:
        self.judging, self.cache, self.data, self.heartbeat = judging, cache, data, heartbeat
        cache.fill_text(prompts_to_draw(data, judging.prompts, judging.sampling.negative_prompt))
        base_sets = [self._draw(heat) for heat in range(judging.base_sets)]
        super().__init__(judging, data, base_sets, cache.model.device, heartbeat)

    def draw_and_judge(self, heat: int | None = None) -> JudgedPictures:
        """Judges the model as it stands, on a heat's seeds or else the checkpoints'. Its phase may change."""
        pictures = self._draw(heat)
        return JudgedPictures(pictures, self.measure(pictures))

    def _draw(self, heat: int | None) -> list[Medium]:
        judging = self.judging
        seed = seed_of_a_heat(judging, heat)
        return draw_samples(self.cache, self.data, judging.prompts, judging.sampling, self.heartbeat, seed)


def seed_of_a_heat(judging: JudgeSettings, heat: int | None) -> int:
    """The seed of a heat's pictures, or with None of the checkpoints'. Where pictures only show, there is one set."""
    return seed_of(judging.seed, HEATS, heat) if judging.objective.by_pictures and heat is not None else judging.seed
