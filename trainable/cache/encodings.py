"""Latents and text embeddings, encoded once, kept on disk by content, and read a batch at a time."""

from collections.abc import Sequence
from pathlib import Path

import torch
from filelock import FileLock
from safetensors.torch import load

from trainable.data.dataset import Example
from trainable.data.order import Draw
from trainable.errors import InputError, Problem
from trainable.formats.files import digest, is_whole_tensor_file
from trainable.formats.tensor_files import save_tensors
from trainable.models.families import Tensors
from trainable.models.model import Batch, Model

_ENCODING_VERSION = 1  # raise it when an entry's content changes


class Cache:
    def __init__(self, root: Path, model: Model) -> None:
        self.model = model
        self.folder = root / digest(_ENCODING_VERSION, model.source.fingerprint)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.damaged = 0  # entries that were found so, and encoded again
        self.lock = FileLock(self.folder / "lock")  # one worker encodes; the others then find it done

    @torch.no_grad()
    def fill(self, examples: Sequence[Example], flips: bool = False, prompts: Sequence[str] = ()) -> int:
        """Encodes what is missing and returns how much that was. Items go singly, so none depends on its neighbours."""
        model = self.model
        views = {self._image_path(each, flip): (each, flip) for each in examples for flip in {False, flips}}
        missing_images = [path for path in views if self._lacks(path)]
        texts = {*prompts, *(each.caption for each in examples)} if model.family.reads_text else set()
        missing_texts = [text for text in texts if self._lacks(self._text_path(text))]
        if missing_images:
            model.enter("encoding_images")
            for path in missing_images:
                each, flip = views[path]
                self._store(path, model.code.encode_image(model.parts, each.picture(flip)), each.path)
        if missing_texts:
            model.enter("encoding_text")
            for text in missing_texts:
                encoded = model.code.encode_prompts(model.parts, [text])
                self._store(self._text_path(text), {name: tensor[0] for name, tensor in encoded.items()}, repr(text))
        return len(missing_images) + len(missing_texts)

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
        row = encoded_image | (load(self._text_path(prompt).read_bytes()) if self.model.family.reads_text else {})
        mean, std = row.pop("mean"), row.pop("std")
        jitter, noise = torch.randn(2, *mean.shape, generator=torch.Generator().manual_seed(noise_seed))
        return row | {"clean": mean + std * jitter, "noise": noise, "levels": torch.tensor(level)}

    def collated(self, rows: list[Tensors], prompts: list[str]) -> Batch:
        stacked = self.model.code.collate(rows)
        given = {name: tensor.to(self.model.device, non_blocking=True) for name, tensor in stacked.items()}
        return Batch(given.pop("clean"), given.pop("noise"), given.pop("levels"), given, prompts)

    def _lacks(self, path: Path) -> bool:
        is_whole = is_whole_tensor_file(path)
        self.damaged += not is_whole and path.exists()
        return not is_whole

    def _image_path(self, example: Example, flip: bool) -> Path:
        return self._path("image", example.content, example.size, flip)

    def _text_path(self, text: str) -> Path:
        return self._path("text", text, str(self.model.dtype))

    def _path(self, *key: object) -> Path:
        name = digest(*key)
        return self.folder / name[:2] / f"{name}.safetensors"

    @staticmethod
    def _store(path: Path, tensors: Tensors, what: str) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            remedy = "Its VAE or text encoder is damaged or overflows: name another vae, or use bf16."
            raise InputError(Problem(f"encodes {what} to non-finite values. {remedy}", "model"))
        save_tensors(path, tensors, durable=False)


def same_size_runs(draws: Sequence[Draw], longest: int) -> list[list[Draw]]:
    """Cuts the draws, in order, into runs that each fit one forward pass."""
    runs: list[list[Draw]] = []
    for draw in draws:
        if runs and len(runs[-1]) < longest and runs[-1][0].example.size == draw.example.size:
            runs[-1].append(draw)
        else:
            runs.append([draw])
    return runs
