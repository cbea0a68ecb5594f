"""What A1111, ComfyUI and kohya's sampler read in a prompt beside its words. diffusers would draw it all as words."""

import re
from collections.abc import Iterable, Iterator

from trainable.phrases import first_few

_WEIGHTED = re.compile(r"(?<!\\)\(((?:[^()\\]|\\.)*?[^\d()\\]):\s*-?\d*\.?\d+\s*\)")  # and not a ratio, like (16:9)
_DOUBLED = re.compile(r"(?<!\\)\({2,}((?:[^()\\]|\\.)*)\){2,}")  # a single pair may be part of a tag
_COMMAND = re.compile(r"<(?:lora|lyco|hypernet):[^<>]*>|\bBREAK\b")
_CHOICE = re.compile(r"\{[^{}]*\|[^{}]*\}|(?<!\w)__[\w/-]+__(?!\w)")


def plain_words(prompt: str) -> str:
    """A prompt without its weights, its LoRAs and its breaks."""
    text = _COMMAND.sub(" ", prompt)
    while _WEIGHTED.search(text) or _DOUBLED.search(text):  # one may lie inside another
        text = _WEIGHTED.sub(r"\1", text)
        text = _DOUBLED.sub(r"\1", text)
    return prompt if text == prompt else " ".join(text.split())


def syntax_notes(prompts: Iterable[str]) -> Iterator[str]:
    """What a user should know of the syntax in these prompts."""
    prompts = list(prompts)
    if any(plain_words(prompt) != prompt for prompt in prompts):
        yield "weights such as (word:1.2), <lora:...> and BREAK are taken out, since they would be drawn as words."
    choices = [choice for prompt in prompts for choice in _CHOICE.findall(prompt)]
    if choices:
        named = first_few(list(dict.fromkeys(choices)))
        yield f"nothing is chosen for {named}, which would be drawn as words. Write out one choice."
