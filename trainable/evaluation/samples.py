"""Drawing sample pictures, and the training pictures to hold beside them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from trainable.cache.encodings import Cache, Prompt, squared
from trainable.data.dataset import Dataset
from trainable.data.example import Example
from trainable.data.images import is_whole_picture, open_image
from trainable.data.order import PICTURES, seed_of
from trainable.formats.files import replacing
from trainable.messages import Sampling
from trainable.models.model import pictures_a_pass


def draw_samples(
    cache: Cache,
    data: Dataset,
    prompts: Sequence[str],
    sampling: Sampling,
    heartbeat: Callable[[], None],
    seed: int = 0,
) -> list[Image]:
    """Picture n has the same noise in every trial. Its source or its reference is a held-out one, in turn."""
    size, pictures = data.resolution, list[Image]()
    at_once, first_seed = pictures_a_pass((size, size)), seed_of(seed, PICTURES) if seed else 0
    for start in range(0, len(prompts), at_once):
        numbers = range(start, min(start + at_once, len(prompts)))
        starts = [held_out_pair(data, number) for number in numbers]
        seeds = [first_seed + number for number in numbers]
        pictures += cache.draw([prompts[number] for number in numbers], seeds, size, sampling, starts)
        heartbeat()
    return pictures


def prompts_to_draw(data: Dataset, texts: Sequence[str], negative: str | None) -> Iterator[Prompt]:
    """What must be encoded before `draw_samples`."""
    for number, text in enumerate(texts):
        start = squared(held_out_pair(data, number), data.resolution)
        yield from (Prompt(text, start), Prompt(negative or "", start))


def held_out_pair(data: Dataset, number: int) -> Example:
    return data.validation[number % len(data.validation)]


def photos(examples: Sequence[Example]) -> list[Image]:
    return [each.picture().image for each in examples]


def save_pictures(pictures: Sequence[Image], folder: Path) -> None:
    for number, picture in enumerate(pictures):
        with replacing(folder / f"{number:02}.png") as scratch:
            picture.save(scratch, "PNG")


def saved_pictures(folder: Path, count: int) -> list[Image]:
    """Those that are whole."""
    return [open_image(str(path)) for path in sorted(folder.glob("*.png"))[:count] if is_whole_picture(path)]
