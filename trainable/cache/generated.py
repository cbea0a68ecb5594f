"""Examples that the base model draws itself: class images for prior preservation, and probes for forgetting."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from filelock import FileLock, Timeout

from trainable.cache.encodings import Cache
from trainable.data.example import Example, content_digest
from trainable.data.images import is_whole_picture, read_bytes
from trainable.formats.buckets import fetch, send
from trainable.formats.files import digest, replacing
from trainable.messages import Sampling


def generated_examples(
    cache: Cache, prompts: Sequence[str], size: int, steps: int, edited: Example | None = None, flips: bool = False
) -> list[Example]:
    """One example a prompt, drawn and encoded on first use. No adapter may be attached, and the prompts are encoded."""
    starts, source = ([edited], edited.source) if edited else ([], None)
    seen = edited and edited.picture(size=(size, size)).source
    base = [seen.tobytes().hex() if seen else None, *{cache.model.recipe.quantize} - {"none"}]
    paths = [
        cache.folder / "generated" / f"{digest(each, seed, size, steps, *base)}.png"
        for seed, each in enumerate(prompts)
    ]

    def draw(seed: int) -> None:
        if not is_whole_picture(paths[seed]) and not is_whole_picture(fetch(paths[seed])):
            [picture] = cache.draw([prompts[seed]], [seed], size, Sampling(steps), starts)
            with replacing(paths[seed]) as scratch:
                picture.save(scratch, "PNG")
            send(paths[seed])
            cache.model.heartbeat()

    for seed, path in enumerate(paths):  # workers share the drawing, each passing over what another has in hand
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            draw(seed)
    examples = []
    for seed, path in enumerate(paths):
        with cache.locked(path.with_suffix(".lock")):
            draw(seed)
        content = content_digest(map(read_bytes, filter(None, (str(path), source))))
        drawn = Example(str(path), content, prompts[seed], (size, size))
        examples.append(replace(drawn, source=source, source_content=edited.source_content) if edited else drawn)
    cache.fill_images(examples, flips, "judging")
    return examples
