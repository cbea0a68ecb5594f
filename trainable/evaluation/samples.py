"""Drawing sample pictures, and the training pictures to hold beside them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from trainable.cache.encodings import Cache, Prompt, squared
from trainable.data.dataset import Dataset
from trainable.data.example import Example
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
    """Draws a picture for each prompt. Picture n has the same noise, and source or reference, in every trial."""
    size = data.resolution
    at_once = pictures_a_pass((size, size))
    first_seed = seed_of(seed, PICTURES) if seed else 0
    pictures: list[Image] = []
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
    """The held-out example that picture n starts from, where a model starts from one."""
    return data.validation[number % len(data.validation)]


def photos(examples: Sequence[Example]) -> list[Image]:
    """The examples' pictures, as they are trained on."""
    return [example.picture().image for example in examples]


def save_pictures(pictures: Sequence[Image], folder: Path) -> None:
    """Writes them as 00.png, 01.png and so on."""
    for number, picture in enumerate(pictures):
        with replacing(folder / f"{number:02}.png") as scratch:
            picture.save(scratch, "PNG")
