"""Latents and text embeddings, encoded once, kept on disk by content, and read a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout
from PIL.Image import Image
from safetensors.torch import load as tensors_from_bytes
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from trainable.cache.dropout import after_dropout
from trainable.config import Recipe
from trainable.data.example import Example, View, pictures_of
from trainable.data.media import Medium
from trainable.data.order import Draw
from trainable.errors import InputError
from trainable.formats.buckets import fetch, here, send
from trainable.formats.files import digest, is_whole_tensor_file
from trainable.formats.tensor_files import save_tensors
from trainable.messages import Sampling
from trainable.models.families import Request, Tensors
from trainable.models.families.stages import pixels
from trainable.models.model import IS_SUBJECT, Batch, Model
from trainable.models.phases import Phase, text_phases

_ENCODING_VERSION = 1  # raise it when an entry's content changes
_CLIP_VERSION = 2  # the same, for clips alone


class Prompt(NamedTuple):
    """A text to encode. The example and the flip count only where the text encoder sees the source image too."""

    text: str
    example: Example | None = None
    flip: bool = False


class Row(NamedTuple):
    """One example of a batch, still on the host."""

    tensors: Tensors
    caption: str


class Cache:
    """One model's encodings of images and prompts, on disk. Batches and samples are made from it."""

    def __init__(self, root: Path, model: Model) -> None:
        self.model = model
        self.folder = here(root) / digest(_ENCODING_VERSION, model.source.fingerprint, *model.source.revisions.values())
        self.folder.mkdir(parents=True, exist_ok=True)
        self.damaged = 0  # how many entries were found damaged, and encoded again
        self._text_sees_source = any(encoder.sees_source for encoder in model.family.encoders)
        self._text_phases = [
            phase for phase, encoders in text_phases(model.family).items() if model.source.has(encoders[0].part)
        ]

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        """Holds a lock that workers share. It sends heartbeats while it waits, or that would be taken for a hang."""
        lock = FileLock(path)
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=1)
            self.model.heartbeat()
        try:
            yield
        finally:
            lock.release()

    @torch.no_grad()
    def fill_images(self, examples: Sequence[Example], flips: bool = False, phase: Phase = "encoding_images") -> int:
        """Encodes the images that are missing, and returns how many those were.

        They go one at a time, so that no encoding depends on its neighbours in a batch.
        """
        views = {}
        for example in examples:
            for flip in (False, True) if flips else (False,):
                views[self._image_path(example, flip)] = View(example, flip)
        with self.locked(self.folder / "lock"):
            missing = [view for path, view in views.items() if self._lacks(path)]
            if missing:
                self.model.enter(phase)
            for (example, flip), picture in pictures_of(missing):
                encoded = self.model.encode_image(picture)
                if example.mask:
                    encoded["mask"] = _loss_weights(example.mask.picture(flip).image, encoded["mean"])
                self._store(self._image_path(example, flip), encoded, example.path)
        return len(missing)

    @torch.no_grad()
    def fill_text(self, prompts: Iterable[Prompt]) -> set[str]:
        """Encodes the prompts that are missing, and returns their texts.

        No adapter may be attached, since the denoiser is unloaded to make room for the text encoders.
        """
        wanted = {prompt if self._text_sees_source else Prompt(prompt.text) for prompt in prompts}
        new_texts = set()
        with self.locked(self.folder / "lock"):
            for phase in self._text_phases:
                by_path = {self._text_path(prompt, phase): prompt for prompt in wanted}
                missing = {path: prompt for path, prompt in by_path.items() if self._lacks(path)}
                if missing:
                    self.model.enter(phase)
                for path, prompt in missing.items():
                    self._store(path, self._encode_text(prompt), repr(prompt.text))
                    new_texts.add(prompt.text)
        return new_texts

    @torch.no_grad()
    def draw(
        self, texts: list[str], seeds: Sequence[int], size: int, sampling: Sampling, starts: Sequence[Example] = ()
    ) -> Sequence[Medium]:
        """Draws a picture or a clip for each text, from the example in the same place of `starts`, if there are any.

        The texts must have been encoded, and so must the negative prompt, or else the empty one.
        """
        model = self.model
        model.enter("sampling")
        squares = [squared(example, size) for example in starts]
        given = self._conditioning(texts, squares)
        negative = self._conditioning([sampling.negative_prompt or ""] * len(texts), squares)
        if model.source.image_encoder and starts:
            references = [self._image(example)["reference"] for example in starts]
            given["reference"] = torch.stack(references).to(model.device)
        request = Request(
            size=size,
            given=given,
            negative=negative,
            has_negative_prompt=bool(sampling.negative_prompt),
            sources=self._starting_images(squares),
            frames=sampling.frames,
            rate=model.source.frames_a_second,
        )
        return model.generate(request, seeds, sampling)

    def batch(self, draws: Sequence[Draw], training: Recipe | None = None) -> Batch:
        """Loads draws of one shape onto the device. With no recipe, they are as every trial is scored on them."""
        return self.joined([self.load(draw, training) for draw in draws])

    def load(self, draw: Draw, training: Recipe | None) -> Row:
        """Reads a draw's encodings, and adds its noise. A recipe applies its dropout and its noise offset."""
        image, caption = self._image(draw.example, draw.flip), draw.example.caption
        noise_offset = 0.0
        if training:
            image, caption = after_dropout(image, draw, training, self.model.family)
            noise_offset = training.noise_offset
        tensors = image | self._text(Prompt(caption, draw.example, draw.flip))
        mean, std = tensors.pop("mean"), tensors.pop("std")
        tensors["clean"], tensors["noise"] = _latents_and_noise(mean, std, draw.noise_seed, noise_offset)
        tensors["levels"] = torch.tensor(draw.level)
        return Row(tensors, caption)

    def joined(self, rows: list[Row]) -> Batch:
        """Stacks rows of one shape into a batch on the device."""
        tensors = [row.tensors for row in rows]
        for name in ("mask", IS_SUBJECT):
            tensors = _with_whole_masks_where_missing(tensors, name)
        given = self._on_device(tensors)
        clean, noise, levels = given.pop("clean"), given.pop("noise"), given.pop("levels")
        return Batch(clean, noise, levels, given, [row.caption for row in rows])

    def _encode_text(self, prompt: Prompt) -> Tensors:
        sources = prompt.example.picture(prompt.flip).sources if prompt.example else ()
        batch_of_one = self.model.code.encode_prompts(self.model.parts, [prompt.text], *sources)
        return {name: tensor[0] for name, tensor in batch_of_one.items()}

    def _conditioning(self, texts: list[str], starts: list[Example]) -> Tensors:
        """The cached encodings of the texts, with fresh ones from any text encoder that is being trained."""
        cached = [self._text(Prompt(text, start)) for text, start in zip_longest(texts, starts)]
        return self._on_device(cached) | self.model.live_text(texts)

    def _starting_images(self, starts: list[Example]) -> list[tuple[Image, ...]]:
        """What the model is shown of each example: its first frame if the model animates, or else its sources."""
        if self.model.family.animates:
            return [replace(start, frame_numbers=start.frame_numbers[:1]).picture().frames for start in starts]
        return [start.picture().sources for start in starts if start.source]

    def _on_device(self, rows: list[Tensors]) -> Tensors:
        stacked = self.model.code.collate(rows)
        return {name: tensor.to(self.model.device, non_blocking=True) for name, tensor in stacked.items()}

    def _image(self, example: Example, flip: bool = False) -> Tensors:
        return tensors_from_bytes(self._image_path(example, flip).read_bytes())

    def _text(self, prompt: Prompt) -> Tensors:
        tensors: Tensors = {}
        for phase in self._text_phases:
            tensors |= tensors_from_bytes(self._text_path(prompt, phase).read_bytes())
        return tensors

    def _lacks(self, path: Path) -> bool:
        """Whether an entry must be encoded, since neither this machine nor the bucket has it whole."""
        self.model.heartbeat()  # a new node fetches each entry from the bucket
        was_here = path.exists()
        if is_whole_tensor_file(path) or is_whole_tensor_file(fetch(path)):
            return False
        if was_here or path.exists():  # `fetch` may have removed a damaged file, or brought one
            self.damaged += 1
        return True

    def _image_path(self, example: Example, flip: bool) -> Path:
        key = ["image", example.content, example.size, flip]
        if example.mask:
            key.append(example.mask.content)
        if example.frame_numbers:
            key += [example.frame_numbers, _CLIP_VERSION]
        return self._path(*key, *_later_sizes(example))

    def _text_path(self, prompt: Prompt, phase: Phase) -> Path:
        key: list[object] = [phase, prompt.text, str(self.model.dtype)]
        if self._text_sees_source and prompt.example:
            key += [prompt.example.source_content, prompt.example.size, prompt.flip, *_later_sizes(prompt.example)]
        for encoder in self.model.family.encoders:
            if encoder.is_quantized:
                key.append(self.model.recipe.quantize)
        return self._path(*key)

    def _path(self, *key: object) -> Path:
        name = digest(*key)
        return self.folder / name[:2] / f"{name}.safetensors"

    def _store(self, path: Path, tensors: Tensors, what: str) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            remedy = "Its VAE or text encoder is damaged or overflows: name another vae, or use bf16."
            raise InputError.at("model", f"encodes {what} to non-finite values. {remedy}")
        save_tensors(path, tensors, durable=False)
        send(path)
        self.model.heartbeat()


def squared(example: Example, size: int) -> Example:
    """Gives an example the size of a square sample that starts from it."""
    return replace(example, size=(size, size))


def same_shape_runs(draws: Sequence[Draw], longest: int) -> list[list[Draw]]:
    """Cuts the draws, in order, into runs that each fit one forward pass."""
    runs: list[list[Draw]] = []
    for _, group in groupby(draws, key=lambda draw: draw.example.shape):
        of_one_shape = list(group)
        runs += [of_one_shape[start : start + longest] for start in range(0, len(of_one_shape), longest)]
    return runs


def _later_sizes(example: Example) -> list[tuple[int, int]]:
    """The sizes of an edit's later sources, which its own size doesn't tell."""
    return [later.size for later in example.later_sources]


def _latents_and_noise(mean: Tensor, std: Tensor, seed: int, noise_offset: float) -> tuple[Tensor, Tensor]:
    """Samples the VAE's posterior, and the noise to add to that sample, from one seed."""
    generator = torch.Generator().manual_seed(seed)
    jitter, noise = torch.randn(2, *mean.shape, generator=generator)
    if noise_offset:  # Guttenberg 2023
        one_for_each_channel = [len(mean)] + [1] * (mean.ndim - 1)
        noise += noise_offset * torch.randn(one_for_each_channel, generator=generator)
    return mean + std * jitter, noise


def _with_whole_masks_where_missing(rows: list[Tensors], name: str) -> list[Tensors]:
    """If only some rows have a mask of this name, gives the others one that counts their whole picture."""
    masks = [row[name] for row in rows if name in row]
    if not masks:
        return rows
    return [{name: torch.ones_like(masks[0])} | row for row in rows]


def _loss_weights(mask: Image, latents: Tensor) -> Tensor:
    """Shrinks a mask to a weight for each latent. Their mean is 1, so a small subject counts as much as a large one."""
    *leading, height, width = latents.shape
    brightness = pixels(mask.convert("L")) + 1  # `pixels` makes black -1
    weights = adaptive_avg_pool2d(brightness, (height, width))
    broadcastable = [1] * len(leading) + [height, width]
    return (weights / weights.mean()).view(broadcastable)
