"""Where each trainer puts its samples and its weights, and how it names them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class OutputLayout:
    """One trainer's output folder. Each pattern is for a path within that, without its ending."""

    samples: str  # a glob pattern
    sample: re.Pattern[str]  # with the groups `prompt` and `time`, `step` or `epoch`, and perhaps the run's `name`
    weights: str  # a glob pattern
    # With the group `step` or `epoch`, or with neither for the file that ends a run. NAME stands for the run's.
    checkpoint: str
    to_draw_the_base: str  # what has the trainer sample before its first step
    draws_after_its_end: bool = False  # whether its last samples follow its final file


KOHYA = OutputLayout(  # sd-scripts and musubi-tuner
    samples="sample/*",
    sample=re.compile(
        r"sample/(?:(?P<name>.*)_)?(?:e(?P<epoch>\d{6})|(?P<step>\d{6,}))_(?P<prompt>\d\d+)_(?P<time>\d{14})(?:_-?\d+)*"
    ),
    weights="*.safetensors",
    checkpoint=r"NAME(?:-step(?P<step>\d{8})|-(?P<epoch>\d{6}))?",
    to_draw_the_base="set sample_at_first = true",
)
AI_TOOLKIT = OutputLayout(
    samples="samples/*",
    sample=re.compile(r"samples/(?P<time>\d+)_+(?P<step>\d{9})_(?P<prompt>\d+)"),
    weights="*.safetensors",
    checkpoint=r"(?!.*_(?:high|low)_noise$).*?(?:_(?P<step>\d{9}))?",  # one expert of two is half a checkpoint
    to_draw_the_base="set train.skip_first_sample to false",
    draws_after_its_end=True,
)
ONETRAINER = OutputLayout(
    samples="samples/*/*",
    sample=re.compile(
        r"samples/(?P<prompt>\d+) - [^/]*(?<! - no-ema)/"
        r"[^/]*?(?P<time>\d{4}(?:-\d\d){2}_\d\d(?:-\d\d){2})-training-sample-(?P<step>\d+)-\d+-\d+"
    ),
    weights="save/*.safetensors",
    checkpoint=r"save/.*-save-(?P<step>\d+)-\d+-\d+",
    to_draw_the_base="set Skip First to 0 on the sampling tab",
)

LAYOUTS = (KOHYA, AI_TOOLKIT, ONETRAINER)
UNNAMED = "(?:at|epoch|last)"  # what sd-scripts calls its weights when it has no output_name
