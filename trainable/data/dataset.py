"""The checked examples of a sweep, split into training and validation. Everything here follows content, not paths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from trainable.config import DataFolder, DataSettings
from trainable.data.clip_reading import FEWEST_FRAMES, USUAL_FRAMES
from trainable.data.doubts import doubt_warnings, short_names
from trainable.data.example import Example, in_order_of_content
from trainable.data.hub_datasets import is_address
from trainable.data.opening import ImageNeeds, MaskUses
from trainable.data.reading import CLASS_KEY, FolderReader
from trainable.data.split import split_examples
from trainable.data.tags import TagShuffle, can_be_shuffled
from trainable.data.unpacking import as_folder
from trainable.errors import InputError
from trainable.formats.buckets import local_name
from trainable.formats.files import digest
from trainable.phrases import counted, first_few, listed


@dataclass(frozen=True)
class Dataset:
    """A sweep's checked examples: those to train on, those to score on, and any class images."""

    training: list[Example]
    validation: list[Example]  # some of the training examples, if none is held out
    class_examples: list[Example]  # those that the user brought
    settings: DataSettings
    resolution: int
    notes: list[str]
    warnings: list[str]
    epoch: int  # the images in one pass over all the data, with their repeats
    origins: dict[Path, str]  # what each folder was unpacked or downloaded from
    frames: int = 1  # of a sample

    def on_this_machine(self) -> Self:
        """Unpacks or downloads the folders that this node lacks, and returns the data set with its files there."""
        new_folders = {
            folder: as_folder(local_name(origin), self.settings).folder
            for folder, origin in self.origins.items()
            if not folder.exists()
        }
        return replace(
            self,
            training=[example.moved(new_folders) for example in self.training],
            validation=[example.moved(new_folders) for example in self.validation],
            class_examples=[example.moved(new_folders) for example in self.class_examples],
        )

    @cached_property
    def by_subject(self) -> dict[str, list[Example]]:
        """The training examples of each subject. Most data has one."""
        groups: dict[str, list[Example]] = {}
        for example in sorted(self.training, key=lambda example: example.subject):
            groups.setdefault(example.subject, []).append(example)
        return groups

    @cached_property
    def at_every_size(self) -> list[Example]:
        """The training examples, each once for every resolution."""
        return [sized for example in self.training for sized in example.at_every_size()]

    @property
    def tag_shuffle(self) -> TagShuffle | None:
        """How the training captions' tags are shuffled, if they are."""
        if not self.settings.shuffle_tags:
            return None
        return TagShuffle.for_a_set(len(self.training), self.settings.keep_tags)

    @property
    def photos_and_clips(self) -> int:
        """How many there are to hold out from. All the pieces of a clip count as one, as do copies of a photo."""
        return len({example.pixels for example in self.training + self.validation})

    @cached_property
    def fingerprint(self) -> str:
        """A digest of what is trained and scored on. Stored sweeps hold it, so its form must never change."""
        groups = []
        masks = []
        for examples in (self.training, self.validation, self.class_examples):
            groups.append([(each.content, each.caption, each.size, each.repeats, *each.piece) for each in examples])
            masks += [each.mask.content for each in examples if each.mask]
        return digest(groups, *masks)


def read_dataset(
    settings: DataSettings,
    model: ImageNeeds,
    seed: int,
    skip: tuple[Path, ...] = (),
    masked: bool = False,
    marks_subjects: bool = False,
) -> Dataset:
    """Opens every image, and raises one error that names all the files with a problem. Paths are absolute.

    `masked` says that masks weight the loss, and `marks_subjects` that they are read for where the subject is.
    """
    reader = FolderReader(settings, model, skip, MaskUses(for_the_loss=masked, for_the_judge=marks_subjects))
    resolution = reader.opener.resolution
    _check_the_resolutions(resolution, settings.lower_resolutions, model.size_multiple)

    examples = []
    for key, data in settings.sources.items():
        examples += reader.read(data, key)
    validation_folder = _read_the_validation_folder(reader, settings)
    class_examples = _read_the_class_images(reader, settings)
    if reader.problems:
        raise InputError(*reader.problems)

    examples = reader.with_their_doubts(in_order_of_content(examples))
    validation_folder = reader.with_their_doubts(validation_folder)
    warnings = list(reader.warnings)
    if masked:
        _check_that_there_are_masks(examples + validation_folder)
        warnings += _mask_warnings(examples + validation_folder)
    warnings += _doubt_warnings(examples + validation_folder)
    warnings += _tag_warnings(examples, settings)

    split = split_examples(examples, validation_folder, settings, model.family, reader.opener.thumbnails, seed)
    return Dataset(
        training=split.training,
        validation=split.validation,
        class_examples=class_examples,
        settings=settings,
        resolution=resolution,
        notes=reader.notes,
        warnings=warnings + split.warnings,
        epoch=sum(example.repeats for example in examples),
        origins=reader.origins,
        frames=_frames_of_a_sample(examples, settings, model),
    )


def _read_the_validation_folder(reader: FolderReader, settings: DataSettings) -> list[Example]:
    if not isinstance(settings.validation, str):
        return []
    return reader.read(DataFolder(path=settings.validation, prompt=settings.prompt), "data.validation")


def _read_the_class_images(reader: FolderReader, settings: DataSettings) -> list[Example]:
    """Reads any that the user brought. Their folder needn't exist, since the base model draws what is lacking."""
    path = settings.class_path
    if path and (Path(path).exists() or is_address(path)):
        return reader.read(DataFolder(path=path, prompt=settings.class_prompt), CLASS_KEY)
    return []


def _frames_of_a_sample(examples: list[Example], settings: DataSettings, model: ImageNeeds) -> int:
    if not model.frames_a_second:
        return 1
    if settings.frames:
        return settings.frames
    has_clips = any(example.frame_numbers for example in examples)
    return USUAL_FRAMES if has_clips else FEWEST_FRAMES  # photos teach no motion, so their samples needn't be long


def _check_the_resolutions(resolution: int, lower: list[int], multiple: int) -> None:
    for side in (resolution, *lower):
        if side % multiple:
            key = "data.resolution" if side == resolution else "data.lower_resolutions"
            raise InputError.at(key, f"this model needs a multiple of {multiple}, and {side} isn't one.")
    too_high = [str(side) for side in lower if side >= resolution]
    if too_high:
        remedy = f"Remove {listed(too_high)}, or raise data.resolution."
        message = f"must all be under data.resolution, which is {resolution}. {remedy}"
        raise InputError.at("data.lower_resolutions", message)


def _check_that_there_are_masks(examples: list[Example]) -> None:
    if any(example.mask for example in examples):
        return
    remedy = "Name the mask of a.jpg a-masklabel.png, a_mask.png or masks/a.png."
    if any(example.frame_numbers for example in examples):
        remedy += " A clip's mask must be one still picture."
    raise InputError.at("data.path", f"holds no masks, which masked_loss needs. {remedy}")


def _mask_warnings(examples: list[Example]) -> Iterator[str]:
    unmasked = [Path(example.path).name for example in examples if not example.mask]
    if unmasked:
        yield f"With no mask, the loss covers the whole of {first_few(unmasked)}."


def _doubt_warnings(examples: list[Example]) -> Iterator[str]:
    names = short_names(example.path for example in examples)
    return doubt_warnings({names[example.path]: example.doubts for example in examples})


def _tag_warnings(examples: list[Example], settings: DataSettings) -> Iterator[str]:
    if settings.shuffle_tags and not any(can_be_shuffled(example.caption, settings.keep_tags) for example in examples):
        after_the_kept = f" after its first {counted(settings.keep_tags, 'tag')}" if settings.keep_tags else ""
        yield (
            f"data.shuffle_tags changes nothing, since no caption has two tags{after_the_kept}. "
            "Separate the tags with commas."
        )
