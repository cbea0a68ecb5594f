"""Whether a picture shows what its prompt asked for: whether that prompt fits it better than its rivals do."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Protocol

import torch
from accelerate import Accelerator
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import cosine_similarity
from transformers import AutoModel, AutoProcessor

from trainable.cache.encodings import Cache, Prompt
from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.data.media import Medium, spaced_frames
from trainable.errors import InputError
from trainable.messages import BASE_MODEL, DENOISED_RIVALS, JUDGED_LEVELS, Judging
from trainable.models.downloads import model_folder
from trainable.models.model import pictures_a_pass
from trainable.phrases import listed

_BEST_FEW = 5  # prompts, whose median is the fit that counts for nothing
_PROOF = 0.7  # the least prompt following that a judge must give the base model's pictures
_GUESSING = 0.3  # what it would give them by chance


class PromptJudge(Protocol):
    """Anything that can say which of several prompts a picture shows."""

    max_rivals: int | None  # that it can afford to try

    def misfits(self, picture: Image, prompts: Sequence[str]) -> Tensor:
        """How badly each prompt fits the picture. Only their order and spacing count."""


def following(misfits: Tensor) -> float:
    """How well a picture follows the first prompt: 1 if that fits best, and 0 if no better than the third best.

    A near miss counts for nearly 1, since a rival that names no setting is also true of a right picture.
    """
    best, middle = misfits.min(), misfits.sort().values[:_BEST_FEW].quantile(0.5)
    return ((middle - misfits[0]) / (middle - best)).nan_to_num().clamp(0, 1).item()


def prompt_following(
    judge: PromptJudge, pictures: Sequence[Medium], prompts: Sequence[str], rivals: Sequence[Sequence[str]]
) -> Tensor:
    """How well each picture follows its prompt, from 0 to 1. One whose prompt has no rival gets 1."""
    followed = []
    for picture, prompt, its_rivals in zip(pictures, prompts, rivals, strict=True):
        compared, frames = [prompt, *its_rivals[: judge.max_rivals]], spaced_frames(picture)
        followed.append(fmean(following(judge.misfits(frame, compared)) for frame in frames) if its_rivals else 1.0)
    return torch.tensor(followed)


class ProvenJudge(NamedTuple):
    """A judge that has told the base model's pictures by their prompts."""

    name: str
    judge: PromptJudge
    proof: float  # the prompt following that it gave them
    weak_prompts: list[str]  # under which it gave them no more than guessing would


def proven_judge(judging: Judging, base_sets: Sequence[Sequence[Medium]], base_model: PromptJudge) -> ProvenJudge:
    """The first of the judges on offer that can see that the base model's own pictures follow their prompts."""
    has_rivals = torch.tensor([bool(rivals) for rivals in judging.rivals])
    failed = []
    for name in judging.prompt_judges:
        judge = base_model if name == BASE_MODEL else ImageTextJudge(name)
        followed = [prompt_following(judge, pictures, judging.prompts, judging.rivals) for pictures in base_sets]
        by_picture = torch.stack(followed).mean(0)
        if (proof := by_picture[has_rivals].mean().item()) >= _PROOF:
            return ProvenJudge(name, judge, proof, _weak_prompts(judging.prompts, by_picture))
        failed.append(f"{'the base model' if name == BASE_MODEL else name} gives them {proof:.2f}")
    raise InputError.at(
        "samples.prompts",
        f"no judge can tell whether a picture follows these. The base model's own pictures should get a prompt "
        f"following of {_PROOF} or more, and {listed(failed)}. Ask for settings that look unlike each other and that "
        "this model can draw, or judge by likeness alone with `--set samples.prompt_model=none`.",
    )


def _weak_prompts(prompts: Sequence[str], followed: Tensor) -> list[str]:
    means = {prompt: followed[[other == prompt for other in prompts]].mean() for prompt in prompts}
    return [prompt for prompt, mean in means.items() if mean <= _GUESSING]


class DenoisingJudge:
    """Asks the base model, which denoises a picture best under the prompt that it shows (Li et al. 2023).

    Any adapter must be off.
    """

    max_rivals: int | None = DENOISED_RIVALS

    def __init__(self, cache: Cache, baseline: Recipe, accelerator: Accelerator) -> None:
        self.cache, self.baseline, self.accelerator = cache, baseline, accelerator

    def misfits(self, picture: Image, prompts: Sequence[str]) -> Tensor:
        """The log of the denoising loss under each prompt."""
        cache, model = self.cache, self.cache.model
        model.enter("judging")
        with model.in_tiles():
            encoded = model.code.encode_image(model.parts, Picture(picture, (), picture.size[::-1], (0, 0)))
        encoded = {name: tensor.cpu() for name, tensor in encoded.items()}
        rows = [
            cache.row(encoded, Prompt(prompt), level, seed)
            for prompt in prompts
            for seed, level in enumerate(JUDGED_LEVELS)
        ]
        at_once = pictures_a_pass(picture.size)
        with self.accelerator.autocast():
            batches = (cache.collated(rows[start : start + at_once], []) for start in range(0, len(rows), at_once))
            losses = torch.cat([model.losses(batch, self.baseline) for batch in batches])
        return losses.view(len(prompts), -1).log().mean(1).cpu()


class ImageTextJudge:
    """Asks a CLIP or SigLIP model. It stays on the CPU, where a few small pictures take no memory from training."""

    max_rivals: int | None = None

    def __init__(self, name: str) -> None:
        folder = model_folder(name, "samples.prompt_model")
        try:
            self.model = AutoModel.from_pretrained(folder, use_safetensors=True).eval()
            self.processor = AutoProcessor.from_pretrained(folder)
        except (OSError, ValueError, ImportError) as error:
            raise InputError.at("samples.prompt_model", f"can't load {name}: {error}") from error
        self.texts: dict[str, Tensor] = {}

    @torch.no_grad()
    def misfits(self, picture: Image, prompts: Sequence[str]) -> Tensor:
        """The negated cosine of each prompt with the picture."""
        seen = self.model.get_image_features(**self.processor(images=picture, return_tensors="pt")).pooler_output
        return -cosine_similarity(torch.cat([self._text(prompt) for prompt in prompts]), seen).float()

    def _text(self, prompt: str) -> Tensor:
        if prompt not in self.texts:
            # SigLIP was trained on padded text in lower case alone.
            length = self.model.config.text_config.max_position_embeddings
            tokens = self.processor(
                text=prompt.lower(), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            self.texts[prompt] = self.model.get_text_features(**tokens).pooler_output
        return self.texts[prompt]
