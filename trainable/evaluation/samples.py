"""Drawing sample pictures, and the training pictures to hold beside them."""

from collections.abc import Callable, Iterator, Sequence

from PIL.Image import Image

from trainable.cache.encodings import Cache, Prompt, squared
from trainable.data.dataset import Dataset
from trainable.data.example import Example
from trainable.data.media import Medium, still_of
from trainable.data.order import PICTURES, seed_of
from trainable.messages import Sampling
from trainable.models.model import pictures_a_pass


def draw_samples(
    cache: Cache,
    data: Dataset,
    prompts: Sequence[str],
    sampling: Sampling,
    heartbeat: Callable[[], None],
    seed: int = 0,
) -> list[Medium]:
    """Draws a picture for each prompt. Picture n has the same noise, and source or reference, in every trial."""
    size = data.resolution
    at_once = pictures_a_pass((size, size, sampling.frames))
    first_seed = seed_of(seed, PICTURES) if seed else 0
    pictures: list[Medium] = []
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


def starting_picture(data: Dataset, number: int) -> Image:
    """What picture n is drawn from: an edit's first source, a reference, or a clip's first frame."""
    picture = squared(held_out_pair(data, number), data.resolution).picture()
    return picture.sources[0] if picture.sources else picture.image


def photos(examples: Sequence[Example]) -> list[Image]:
    """The examples' pictures as they are trained on, and of a clip the frame that stands for it."""
    return [still_of(example.medium()) for example in examples]
