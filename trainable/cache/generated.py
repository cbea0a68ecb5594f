"""Examples that the base model draws itself: class images for prior preservation, and probes for forgetting."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from trainable.cache.encodings import Cache
from trainable.data.clip_reading import FEWEST_FRAMES, is_a_clip
from trainable.data.clips import read_timeline, write_clip
from trainable.data.example import Example, content_digest
from trainable.data.images import is_whole_picture, read_bytes
from trainable.data.media import Clip, Medium
from trainable.formats.buckets import fetch, send
from trainable.formats.files import digest, replacing
from trainable.messages import Sampling


def generated_examples(
    cache: Cache, prompts: Sequence[str], size: int, steps: int, start: Example | None = None, flips: bool = False
) -> list[Example]:
    """Returns an example for each prompt, which is drawn and encoded on first use. A prompt's place is its seed.

    A model that edits or animates a picture draws them all from `start`. The prompts must have been encoded, and no
    adapter may be attached.
    """
    # Stills are the least work, but a model that animates a picture would only repeat that.
    frames = FEWEST_FRAMES if cache.model.family.animates else 1
    sampling = Sampling(steps, frames=frames)
    paths = _paths(cache, prompts, size, sampling, start)

    def draw_if_missing(seed: int) -> None:
        path = paths[seed]
        if _is_whole(path) or _is_whole(fetch(path)):
            return
        [medium] = cache.draw([prompts[seed]], [seed], size, sampling, [start] if start else [])
        _save(medium, path)
        cache.model.heartbeat()

    # Workers share the drawing. Each first passes over what another has in hand, and then waits for it.
    for seed, path in enumerate(paths):
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            draw_if_missing(seed)
    for seed, path in enumerate(paths):
        with cache.locked(path.with_suffix(".lock")):
            draw_if_missing(seed)

    examples = [_example(path, prompt, size, start) for path, prompt in zip(paths, prompts, strict=True)]
    if frames > 1:
        rate = cache.model.source.frames_a_second
        examples = [replace(example, frame_numbers=tuple(range(frames)), rate=rate) for example in examples]
    cache.fill_images(examples, flips, "judging")
    return examples


def _paths(cache: Cache, prompts: Sequence[str], size: int, sampling: Sampling, start: Example | None) -> list[Path]:
    """Names each file by a digest of all that decides its picture."""
    shared_key: list[object] = [size, sampling.steps, _pixels_seen(start, size) if start else None]
    if cache.model.recipe.quantize != "none":
        shared_key.append(cache.model.recipe.quantize)
    suffix = ".mov" if sampling.frames > 1 else ".png"
    names = [digest(prompt, seed, *shared_key) for seed, prompt in enumerate(prompts)]
    return [cache.folder / "generated" / f"{name}{suffix}" for name in names]


def _pixels_seen(start: Example, size: int) -> str:
    """What the model is shown of an example, as text: an edit's sources, or else its first frame."""
    picture = start.picture(size=(size, size))
    images = picture.sources or [picture.image]
    return b"".join(image.tobytes() for image in images).hex()


def _save(medium: Medium, path: Path) -> None:
    with replacing(path) as scratch:
        if isinstance(medium, Clip):
            write_clip(medium, scratch)
        else:
            medium.save(scratch, "PNG")
    send(path)


def _example(path: Path, prompt: str, size: int, start: Example | None) -> Example:
    """Makes an example of a drawn file. If it is an edit, it has the sources that it was drawn from."""
    source_paths = start.source_paths if start else []
    content = content_digest(map(read_bytes, [str(path), *source_paths]))
    example = Example(str(path), content, prompt, (size, size))
    if start is None:
        return example
    return replace(example, source=start.source, source_content=start.source_content, later_sources=start.later_sources)


def _is_whole(path: Path) -> bool:
    if not is_a_clip(path):
        return is_whole_picture(path)
    try:
        return len(read_timeline(read_bytes(str(path))).starts) == FEWEST_FRAMES
    except (ValueError, OSError):
        return False
