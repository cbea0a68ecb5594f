"""Latents and text embeddings, encoded once, kept on disk by content, and read a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from PIL.Image import Image
from safetensors.torch import load

from trainable.data.dataset import Example
from trainable.data.order import Draw
from trainable.errors import InputError, Problem
from trainable.formats.buckets import fetch, here, send
from trainable.formats.files import digest, is_whole_tensor_file
from trainable.formats.tensor_files import save_tensors
from trainable.messages import Sampling
from trainable.models.families import Request, Tensors
from trainable.models.model import Batch, Model
from trainable.models.phases import Phase, text_phases

_ENCODING_VERSION = 1  # raise it when an entry's content changes


class Cache:
    def __init__(self, root: Path, model: Model) -> None:
        self.model = model
        self.folder = here(root) / digest(_ENCODING_VERSION, model.source.fingerprint, *model.source.revisions.values())
        self.folder.mkdir(parents=True, exist_ok=True)
        self.damaged = 0  # entries that were found so, and encoded again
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
        views = {self._image_path(each, flip): (each, flip) for each in examples for flip in {False, flips}}
        with self.locked(self.folder / "lock"):
            if missing := list(filter(self._lacks, views)):
                model.enter(phase)
            for path in missing:
                each, flip = views[path]
                self._store(path, model.code.encode_image(model.parts, each.picture(flip)), each.path)
        return len(missing)

    @torch.no_grad()
    def fill_text(self, texts: Iterable[str]) -> set[str]:
        """Returns those that were missing. No adapter may be attached: for them, the denoiser makes way."""
        model, wanted, encoded = self.model, set(texts), set[str]()
        with self.locked(self.folder / "lock"):
            for phase in self._text_phases:
                if missing := [text for text in wanted if self._lacks(self._text_path(text, phase))]:
                    model.enter(phase)
                for text in missing:
                    tensors = {name: each[0] for name, each in model.code.encode_prompts(model.parts, [text]).items()}
                    self._store(self._text_path(text, phase), tensors, repr(text))
                encoded.update(missing)
        return encoded

    @torch.no_grad()
    def draw(
        self, prompts: list[str], seeds: Sequence[int], size: int, sampling: Sampling, sources: Sequence[Image] = ()
    ) -> list[Image]:
        """The prompts, and the negative or the empty one, must have been encoded."""
        model = self.model
        model.enter("sampling")
        given, negative = (
            self._on_device(list(map(self._text, texts))) | model.live_text(texts)
            for texts in (prompts, [sampling.negative_prompt or ""] * len(prompts))
        )
        return model.generate(
            Request(size, given, negative, bool(sampling.negative_prompt), list(sources)), seeds, sampling
        )

    def batch(self, draws: Sequence[Draw], dropout_probability: float = 0.0) -> Batch:
        """The draws must be of one size."""
        rows, prompts = [], []
        for draw in draws:
            row, prompt = load(self._image_path(draw.example, draw.flip).read_bytes()), draw.example.caption
            if "source" in row:  # drop the prompt, both, or the source, each with this probability
                prompt = "" if draw.dropout < 2 * dropout_probability else prompt
                row["source"] = row["source"] * (not dropout_probability <= draw.dropout < 3 * dropout_probability)
            rows.append(self.row(row, prompt, draw.level, draw.noise_seed))
            prompts.append(prompt)
        return self.collated(rows, prompts)

    def row(self, encoded_image: Tensors, prompt: str, level: float, noise_seed: int) -> Tensors:
        """One example, with its noise. The prompt must have been encoded."""
        row = encoded_image | self._text(prompt)
        mean, std = row.pop("mean"), row.pop("std")
        jitter, noise = torch.randn(2, *mean.shape, generator=torch.Generator().manual_seed(noise_seed))
        return row | {"clean": mean + std * jitter, "noise": noise, "levels": torch.tensor(level)}

    def collated(self, rows: list[Tensors], prompts: list[str]) -> Batch:
        given = self._on_device(rows)
        return Batch(given.pop("clean"), given.pop("noise"), given.pop("levels"), given, prompts)

    def _on_device(self, rows: list[Tensors]) -> Tensors:
        stacked = self.model.code.collate(rows)
        return {name: tensor.to(self.model.device, non_blocking=True) for name, tensor in stacked.items()}

    def _text(self, text: str) -> Tensors:
        entries = (load(self._text_path(text, phase).read_bytes()) for phase in self._text_phases)
        return {name: tensor for entry in entries for name, tensor in entry.items()}

    def _lacks(self, path: Path) -> bool:
        self.model.heartbeat()  # a new node fetches each entry from the bucket
        is_damaged = path.exists()
        if is_whole_tensor_file(path) or is_whole_tensor_file(fetch(path)):
            return False
        self.damaged += is_damaged or path.exists()
        return True

    def _image_path(self, example: Example, flip: bool) -> Path:
        return self._path("image", example.content, example.size, flip)

    def _text_path(self, text: str, phase: Phase) -> Path:
        return self._path(phase, text, str(self.model.dtype))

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


def same_size_runs(draws: Sequence[Draw], longest: int) -> list[list[Draw]]:
    """Cuts the draws, in order, into runs that each fit one forward pass."""
    runs: list[list[Draw]] = []
    for draw in draws:
        if runs and len(runs[-1]) < longest and runs[-1][0].example.size == draw.example.size:
            runs[-1].append(draw)
        else:
            runs.append([draw])
    return runs
