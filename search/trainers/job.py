"""Another trainer's run, in a sweep file's terms."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from search.sweep_file.reader import BUNDLED, SweepFile, read_sweep_file
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.vocabulary import Vocabulary
from trainable.phrases import listed
from trainable.registry.families import Family

# What kohya, and the trainers that follow it, adapt in a UNet.
UNET_BLOCKS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2", "proj_in", "proj_out"]
UNET_CONVOLUTIONS = ["conv1", "conv2", "conv_shortcut", "time_emb_proj", "conv"]

T = TypeVar("T")


class TrainerName(StrEnum):
    """The other trainers, as messages name them."""

    SD_SCRIPTS = "kohya's sd-scripts"
    MUSUBI = "musubi-tuner"
    KOHYA_SS = "kohya_ss"
    AI_TOOLKIT = "ai-toolkit"
    ONETRAINER = "OneTrainer"
    DIFFUSERS = "diffusers"


@dataclass
class TrainingJob:
    """A run as the sections of a sweep file, with notes on what doesn't carry over.

    A reader fills one from a trainer's config. `export` fills one from a sweep, for a writer.
    """

    trainer: str
    family: Family
    header: dict[str, Any] = field(default_factory=dict)  # the top-level keys, such as `model`
    data: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    length: dict[str, Any] = field(default_factory=dict)  # `max_images` or `epochs`
    samples: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on what is missing, or comes out differently

    # Only an imported job has these.
    left_out: list[str] = field(default_factory=list)  # its trainer's settings that diffsweep has nothing like
    stand_ins: list[str] = field(default_factory=list)  # the notes that say that one thing was replaced by another
    source: SourceFile | None = None  # the file that holds the recipe
    settings: Settings | None = None  # that file's keys
    config_file: SourceFile | None = None  # the training TOML, if the source is a command that names one
    dataset_file: SourceFile | None = None
    sample_options: dict[str, Any] = field(default_factory=dict)  # those of its first prompt, by kohya's letters
    has_unread_prompts: bool = False  # it names a file of prompts that isn't on this machine
    has_a_stock_model: bool = False  # the family's usual model replaced the files that it names

    # Only a job that is being exported has these.
    layers: list[str] = field(default_factory=list)  # the names of the adapted layers
    has_captions: bool = False
    class_images: int = 0

    @property
    def usual(self) -> SweepFile:
        """The file that `init` starts from for this family. A family that diffsweep lacks gets SDXL's."""
        return _starting_file(self.family.name if self.family.can_be_loaded else "sdxl")

    @property
    def is_unet(self) -> bool:
        return self.family.denoiser == "unet"

    @property
    def folders(self) -> list[dict[str, Any]]:
        return list(self.data["folders"])

    @property
    def subject(self) -> str:
        """The words that name what is trained, or "" if the recipe has none."""
        first_folder = self.data.get("folders", [{}])[0]
        return str(self.data.get("prompt") or self.data.get("trigger_word") or first_folder.get("prompt") or "")

    def note_a_stand_in(self, note: str) -> None:
        """Notes that the sweep has another optimizer, schedule or adapter, whose values wouldn't suit the file's."""
        self.notes.append(note)
        self.stand_ins.append(note)

    def one_for_all(self, name: str, values: list[T]) -> T:
        """Returns the first of the values that the folders have for a setting, and notes if they differ."""
        if len(set(values)) > 1:
            distinct = listed(map(str, dict.fromkeys(values)))
            self.notes.append(f"{name}: {values[0]} is used for all the data, though the config has {distinct}.")
        return values[0]

    def list_unread(self, settings: Settings, known: Vocabulary) -> None:
        """Names each setting that the reader didn't ask for, unless it is harmless. A reader calls this last."""
        self.settings = settings
        for key in settings.unread(known):
            if key.name in known.elsewhere:
                self.notes.append(f"{key.text} isn't carried over. {known.elsewhere[key.name]}")
            elif key.meant:
                self.notes.append(f"{key.text} is ignored, by {self.trainer} too. Did you mean {key.meant}?")
            else:
                self.left_out.append(key.text)


@cache
def _starting_file(family: str) -> SweepFile:
    return read_sweep_file(BUNDLED / f"{family}.yaml")
