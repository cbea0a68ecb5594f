"""Latents and text embeddings, encoded once, kept on disk by content, and read a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout
from PIL.Image import Image
from safetensors.torch import load
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from trainable.cache.dropout import as_trained
from trainable.config import Recipe
from trainable.data.example import Example, View, pictures_of
from trainable.data.media import Medium
from trainable.data.order import Draw
from trainable.errors import InputError, Problem
from trainable.formats.buckets import fetch, here, send
from trainable.formats.files import digest, is_whole_tensor_file
from trainable.formats.tensor_files import save_tensors
from trainable.messages import Sampling
from trainable.models.families import Request, Tensors
from trainable.models.families.stages import pixels
from trainable.models.model import IS_SUBJECT, Batch, Model
from trainable.models.phases import Phase, text_phases

_ENCODING_VERSION = 1  # raise it when an entry's content changes


class Prompt(NamedTuple):
    """Its example and flip count only where the text encoder sees the source image."""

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
        self.damaged = 0  # entries that were found so, and encoded again
        self._sees_source = any(each.sees_source for each in model.family.encoders)
        self._text_phases = [
            phase for phase, each in text_phases(model.family).items() if model.source.has(each[0].part)
        ]

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        """One worker encodes, and the others then find it done. Waiting for it is no hang."""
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
        """Encodes what is missing and returns how much that was. Items go singly, so none depends on its neighbours."""
        model = self.model
        views = {self._image_path(each, flip): View(each, flip) for each in examples for flip in {False, flips}}
        with self.locked(self.folder / "lock"):
            if missing := list(filter(self._lacks, views)):
                model.enter(phase)
            for (example, flip), picture in pictures_of(views[path] for path in missing):
                encoded = model.encode_image(picture)
                if example.mask:
                    encoded["mask"] = _loss_weights(example.mask.picture(flip).image, encoded["mean"])
                self._store(self._image_path(example, flip), encoded, example.path)
        return len(missing)

    @torch.no_grad()
    def fill_text(self, prompts: Iterable[Prompt]) -> set[str]:
        """Returns the texts that were missing. No adapter may be attached: for them, the denoiser makes way."""
        model, encoded = self.model, set[str]()
        wanted = {each if self._sees_source else Prompt(each.text) for each in prompts}
        with self.locked(self.folder / "lock"):
            for phase in self._text_phases:
                paths = {self._text_path(each, phase): each for each in wanted}
                if missing := list(filter(self._lacks, paths)):
                    model.enter(phase)
                for path in missing:
                    text, example, flip = paths[path]
                    sources = example.picture(flip).sources if example else ()
                    tensors = model.code.encode_prompts(model.parts, [text], *sources)
                    self._store(path, {name: each[0] for name, each in tensors.items()}, repr(text))
                    encoded.add(text)
        return encoded

    @torch.no_grad()
    def draw(
        self, texts: list[str], seeds: Sequence[int], size: int, sampling: Sampling, starts: Sequence[Example] = ()
    ) -> Sequence[Medium]:
        """Each picture may start from an example. Its prompt, and the negative or the empty one, must be encoded."""
        model, squares = self.model, [squared(each, size) for each in starts]
        model.enter("sampling")
        given, negative = (
            self._on_device([self._text(Prompt(*each)) for each in zip_longest(side, squares)]) | model.live_text(side)
            for side in (texts, [sampling.negative_prompt or ""] * len(texts))
        )
        if model.source.image_encoder and starts:
            given["reference"] = torch.stack([self._image(each)["reference"] for each in starts]).to(model.device)
        sources = [square.picture().sources for square in squares if square.source]
        if model.family.animates:
            sources = [replace(square, frame_numbers=square.frame_numbers[:1]).picture().frames for square in squares]
        length = sampling.frames, model.source.frames_a_second
        request = Request(size, given, negative, bool(sampling.negative_prompt), sources, *length)
        return model.generate(request, seeds, sampling)

    def batch(self, draws: Sequence[Draw], training: Recipe | None = None) -> Batch:
        """The draws must be of one size. With no recipe, they are as every trial is scored on them."""
        return self.joined([self.load(draw, training) for draw in draws])

    def load(self, draw: Draw, training: Recipe | None) -> Row:
        image, text = self._image(draw.example, draw.flip), draw.example.caption
        if training:
            image, text = as_trained(image, draw, training, self.model.family)
        prompt, offset = Prompt(text, draw.example, draw.flip), training.noise_offset if training else 0
        return Row(self.row(image, prompt, draw.level, draw.noise_seed, offset), text)

    def joined(self, loaded: list[Row]) -> Batch:
        rows, texts = [each.tensors for each in loaded], [each.caption for each in loaded]
        for name in ("mask", IS_SUBJECT):  # an example that has none counts whole
            if masks := [row[name] for row in rows if name in row]:
                rows = [{name: torch.ones_like(masks[0])} | row for row in rows]
        return self.collated(rows, texts)

    def row(self, image: Tensors, prompt: Prompt, level: float, noise_seed: int, noise_offset: float = 0) -> Tensors:
        """One example, with its noise. The prompt must have been encoded."""
        row, generator = image | self._text(prompt), torch.Generator().manual_seed(noise_seed)
        mean, std = row.pop("mean"), row.pop("std")
        jitter, noise = torch.randn(2, *mean.shape, generator=generator)
        if noise_offset:  # Guttenberg 2023
            noise += noise_offset * torch.randn(len(mean), *[1] * (mean.ndim - 1), generator=generator)
        return row | {"clean": mean + std * jitter, "noise": noise, "levels": torch.tensor(level)}

    def collated(self, rows: list[Tensors], prompts: list[str]) -> Batch:
        given = self._on_device(rows)
        return Batch(given.pop("clean"), given.pop("noise"), given.pop("levels"), given, prompts)

    def _on_device(self, rows: list[Tensors]) -> Tensors:
        stacked = self.model.code.collate(rows)
        return {name: tensor.to(self.model.device, non_blocking=True) for name, tensor in stacked.items()}

    def _image(self, example: Example, flip: bool = False) -> Tensors:
        return load(self._image_path(example, flip).read_bytes())

    def _text(self, prompt: Prompt) -> Tensors:
        entries = (load(self._text_path(prompt, phase).read_bytes()) for phase in self._text_phases)
        return {name: tensor for entry in entries for name, tensor in entry.items()}

    def _lacks(self, path: Path) -> bool:
        self.model.heartbeat()  # a new node fetches each entry from the bucket
        is_damaged = path.exists()
        if is_whole_tensor_file(path) or is_whole_tensor_file(fetch(path)):
            return False
        self.damaged += is_damaged or path.exists()
        return True

    def _image_path(self, example: Example, flip: bool) -> Path:
        mask = [example.mask.content] if example.mask else []
        return self._path("image", example.content, example.size, flip, *mask, *example.piece)

    def _text_path(self, prompt: Prompt, phase: Phase) -> Path:
        model, (text, example, flip) = self.model, prompt
        source = (example.source_content, example.size, flip) if self._sees_source and example else ()
        quantization = [model.recipe.quantize for each in model.family.encoders if each.is_quantized]
        return self._path(phase, text, str(model.dtype), *source, *quantization)

    def _path(self, *key: object) -> Path:
        name = digest(*key)
        return self.folder / name[:2] / f"{name}.safetensors"

    def _store(self, path: Path, tensors: Tensors, what: str) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            remedy = "Its VAE or text encoder is damaged or overflows: name another vae, or use bf16."
            raise InputError(Problem(f"encodes {what} to non-finite values. {remedy}", "model"))
        save_tensors(path, tensors, durable=False)
        send(path)
        self.model.heartbeat()


def squared(example: Example, size: int) -> Example:
    """As a sample starts from it."""
    return replace(example, size=(size, size))


def _loss_weights(mask: Image, latents: Tensor) -> Tensor:
    """Their mean is 1, so that a small subject counts for as much as a large one."""
    weights = adaptive_avg_pool2d(pixels(mask.convert("L")) + 1, (latents.shape[-2], latents.shape[-1]))
    return (weights / weights.mean()).view(*[1] * (latents.ndim - 2), *latents.shape[-2:])


def same_size_runs(draws: Sequence[Draw], longest: int) -> list[list[Draw]]:
    """Cuts the draws, in order, into runs that each fit one forward pass."""
    runs: list[list[Draw]] = []
    for draw in draws:
        if runs and len(runs[-1]) < longest and runs[-1][0].example.shape == draw.example.shape:
            runs[-1].append(draw)
        else:
            runs.append([draw])
    return runs
