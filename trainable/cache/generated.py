"""Examples that the base model draws itself: class images for prior preservation, and probes for forgetting."""

from collections.abc import Sequence

from trainable.cache.encodings import Cache
from trainable.data.dataset import Example, content_digest
from trainable.data.images import fit, is_whole_picture, open_image, read_bytes
from trainable.formats.files import digest, replacing
from trainable.messages import Sampling


def generated_examples(
    cache: Cache, prompts: Sequence[str], size: int, steps: int, source: str | None = None
) -> list[Example]:
    """One example a prompt, drawn on first use and kept in the cache. No adapter may be attached."""
    model, examples = cache.model, []
    start = fit(open_image(source), None, (size, size)).image if source else None
    for seed, prompt in enumerate(prompts):
        name = digest(prompt, seed, size, steps, start.tobytes().hex() if start else None)
        path = cache.folder / "generated" / f"{name}.png"
        if not is_whole_picture(path):
            model.enter("sampling")
            with replacing(path) as scratch:
                [picture] = model.generate([prompt], [seed], size, Sampling(steps), [start] if start else [])
                picture.save(scratch, "PNG")
        content = content_digest(map(read_bytes, filter(None, (str(path), source))))
        examples.append(Example(str(path), content, prompt, (size, size), source=source))
    return examples
