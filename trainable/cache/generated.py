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
from trainable.data.media import Clip
from trainable.formats.buckets import fetch, send
from trainable.formats.files import digest, replacing
from trainable.messages import Sampling


def generated_examples(
    cache: Cache, prompts: Sequence[str], size: int, steps: int, edited: Example | None = None, flips: bool = False
) -> list[Example]:
    """One example a prompt, drawn and encoded on first use. No adapter may be attached, and the prompts are encoded."""
    starts, sources = ([edited], edited.source_paths) if edited else ([], [])
    start = edited and edited.picture(size=(size, size))
    seen = b"".join(image.tobytes() for image in start.sources or [start.image]).hex() if start else None
    base = [seen, *{cache.model.recipe.quantize} - {"none"}]
    # Stills are the least work, but a model that animates a picture would only repeat that.
    frames, suffix = (FEWEST_FRAMES, ".mov") if cache.model.family.animates else (1, ".png")
    paths = [
        cache.folder / "generated" / f"{digest(each, seed, size, steps, *base)}{suffix}"
        for seed, each in enumerate(prompts)
    ]

    def draw(seed: int) -> None:
        if not _is_whole(paths[seed]) and not _is_whole(fetch(paths[seed])):
            [medium] = cache.draw([prompts[seed]], [seed], size, Sampling(steps, frames=frames), starts)
            with replacing(paths[seed]) as scratch:
                if isinstance(medium, Clip):
                    write_clip(medium, scratch)
                else:
                    medium.save(scratch, "PNG")
            send(paths[seed])
            cache.model.heartbeat()

    for seed, path in enumerate(paths):  # workers share the drawing, each passing over what another has in hand
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            draw(seed)
    examples = []
    for seed, path in enumerate(paths):
        with cache.locked(path.with_suffix(".lock")):
            draw(seed)
        content = content_digest(map(read_bytes, [str(path), *sources]))
        drawn = Example(str(path), content, prompts[seed], (size, size))
        if frames > 1:
            drawn = replace(drawn, frame_numbers=tuple(range(frames)), rate=cache.model.source.frames_a_second)
        if edited:
            drawn = replace(
                drawn, source=edited.source, source_content=edited.source_content, later_sources=edited.later_sources
            )
        examples.append(drawn)
    cache.fill_images(examples, flips, "judging")
    return examples


def _is_whole(path: Path) -> bool:
    if not is_a_clip(path):
        return is_whole_picture(path)
    with suppress(ValueError, OSError):
        return len(read_timeline(read_bytes(str(path))).starts) == FEWEST_FRAMES
    return False
