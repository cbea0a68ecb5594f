"""The checked examples of a sweep, split into training and validation. Everything here follows content, not paths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from trainable.config import DataFolder, DataSettings
from trainable.data.clip_reading import FEWEST_FRAMES, USUAL_FRAMES
from trainable.data.doubts import doubt_warnings, short_names
from trainable.data.example import Example
from trainable.data.held_out import DEFAULT_MAX_HELD_OUT, Lookalikes, choose_held_out
from trainable.data.hub_datasets import is_address
from trainable.data.reading import FolderReader, ImageNeeds, MaskUses
from trainable.data.tags import TagShuffle, can_be_shuffled
from trainable.data.unpacking import as_folder
from trainable.errors import InputError, Problem
from trainable.formats.buckets import local_name
from trainable.formats.files import digest
from trainable.phrases import counted, first_few, listed


@dataclass(frozen=True)
class Dataset:
    """A sweep's checked examples: those to train on, those held out, and any class images."""

    training: list[Example]
    validation: list[Example]
    class_examples: list[Example]  # those that the user brought
    settings: DataSettings
    resolution: int
    notes: list[str]
    warnings: list[str]
    epoch: int  # the images in one pass over all the data, with their repeats
    origins: dict[Path, str]  # of each folder that was unpacked or downloaded
    frames: int = 1  # of a sample

    def on_this_machine(self) -> Self:
        """A worker on another node unpacks for itself."""
        lacking = {old: origin for old, origin in self.origins.items() if not old.exists()}
        folders = {old: as_folder(local_name(origin), self.settings).folder for old, origin in lacking.items()}
        groups = {name: getattr(self, name) for name in ("training", "validation", "class_examples")}
        moved: dict[str, Any] = {name: [each.moved(folders) for each in group] for name, group in groups.items()}
        return replace(self, **moved)

    @cached_property
    def by_subject(self) -> dict[str, list[Example]]:
        """The training examples of each subject. Most data has one."""
        subjects = sorted({example.subject for example in self.training})
        return {subject: [example for example in self.training if example.subject == subject] for subject in subjects}

    @cached_property
    def at_every_size(self) -> list[Example]:
        """The training examples, each once for every resolution."""
        return [sized for example in self.training for sized in example.at_every_size()]

    @property
    def tag_shuffle(self) -> TagShuffle | None:
        """How the training captions' tags are shuffled, if they are."""
        return TagShuffle.for_a_set(len(self.training), self.settings.keep_tags) if self.settings.shuffle_tags else None

    @property
    def photos_and_clips(self) -> int:
        """How many there are to hold out from. All the pieces of a clip go together, as do copies of a photo."""
        return len({example.pixels for example in (*self.training, *self.validation)})

    @cached_property
    def fingerprint(self) -> str:
        groups = (self.training, self.validation, self.class_examples)
        masks = [each.mask.content for group in groups for each in group if each.mask]
        return digest(
            [
                [(each.content, each.caption, each.size, each.repeats, *each.piece) for each in group]
                for group in groups
            ],
            *masks,
        )


def read_dataset(
    settings: DataSettings,
    model: ImageNeeds,
    seed: int,
    skip: tuple[Path, ...] = (),
    masked: bool = False,
    marks_subjects: bool = False,
) -> Dataset:
    """Opens every image, and raises one error that names all the files with a fault. Paths are absolute.

    `masked` says that masks weight the loss, and `marks_subjects` that they are read for where the subject is.
    """
    reader = FolderReader(settings, model, skip, MaskUses(masked, marks_subjects))
    _check_the_resolutions(reader.resolution, settings.lower_resolutions, model.size_multiple)
    examples = [each for key, source in settings.sources.items() for each in reader.read(source, key)]
    examples.sort(key=lambda each: (each.content, each.caption))
    folder, class_examples = [], []
    if isinstance(settings.validation, str):
        folder = reader.read(DataFolder(path=settings.validation, prompt=settings.prompt), "data.validation")
    if settings.class_path and (Path(settings.class_path).exists() or is_address(settings.class_path)):
        class_examples = reader.read(
            DataFolder(path=settings.class_path, prompt=settings.class_prompt), "data.class_path"
        )
    if reader.problems:
        raise InputError(*reader.problems)
    examples, folder = reader.with_their_doubts(examples), reader.with_their_doubts(folder)
    warnings = reader.warnings + (_mask_warnings(examples + folder) if masked else [])
    warnings += [*_doubt_warnings(examples + folder), *_tag_warnings(examples, settings)]

    shuffled = sorted(examples, key=lambda each: digest(seed, each.content))
    lookalikes = Lookalikes({} if settings.keep_near_duplicates else reader.thumbnails, _pixels_of(shuffled))
    candidates = _pixels_of(_to_score_on(shuffled, model))
    held_out = {each.pixels for each in folder} or choose_held_out(candidates, settings.validation, lookalikes)
    training = [each for each in examples if each.pixels not in held_out]
    without_copies = {(example.pixels, example.piece): example for example in examples if example.pixels in held_out}
    validation = folder or list(without_copies.values())
    if held_out.issuperset(candidates):
        has_clips = any(each.frame_numbers for each in examples)
        what = "clip to train on, since each is held out whole" if has_clips else "image to train on"
        message = f"leaves no {what}. Hold out fewer, or set it to 0 to score on the training images."
        raise InputError(Problem(message, "data.validation"))
    if folder and len(training) < len(examples):
        warnings.append(
            f"{len(examples) - len(training)} images are also in the validation folder, and aren't trained on."
        )
    training = _without(lookalikes.of_any(held_out), training, warnings)
    if validation:
        validation = _every_clip_in_turn(validation)
    else:
        validation = _every_clip_in_turn(_to_score_on(training, model))[:DEFAULT_MAX_HELD_OUT]
    epoch = sum(each.repeats for each in examples)
    frames = 1
    if model.frames_a_second:  # photos teach no motion, so their samples needn't be long
        frames = settings.frames or (USUAL_FRAMES if any(each.frame_numbers for each in examples) else FEWEST_FRAMES)
    groups = training, validation, class_examples
    return Dataset(*groups, settings, reader.resolution, reader.notes, warnings, epoch, reader.origins, frames)


def _check_the_resolutions(resolution: int, lower: list[int], multiple: int) -> None:
    for side in (resolution, *lower):
        if side % multiple:
            key = "data.resolution" if side == resolution else "data.lower_resolutions"
            raise InputError.at(key, f"this model needs a multiple of {multiple}, and {side} isn't one.")
    if lower and max(lower) >= resolution:
        remedy = f"Remove {listed(str(side) for side in lower if side >= resolution)}, or raise data.resolution."
        message = f"must all be under data.resolution, which is {resolution}. {remedy}"
        raise InputError.at("data.lower_resolutions", message)


def _doubt_warnings(examples: list[Example]) -> Iterator[str]:
    names = short_names(example.path for example in examples)
    return doubt_warnings({names[example.path]: example.doubts for example in examples})


def _tag_warnings(examples: list[Example], settings: DataSettings) -> Iterator[str]:
    if settings.shuffle_tags and not any(can_be_shuffled(each.caption, settings.keep_tags) for each in examples):
        kept = f" after its first {counted(settings.keep_tags, 'tag')}" if settings.keep_tags else ""
        yield f"data.shuffle_tags changes nothing, since no caption has two tags{kept}. Commas part the tags."


def _pixels_of(examples: list[Example]) -> list[str]:
    """The digest of each distinct photo or clip, in order. Copies share one, as do a clip's pieces."""
    return list(dict.fromkeys(example.pixels for example in examples))


def _to_score_on(examples: list[Example], model: ImageNeeds) -> list[Example]:
    """The examples that trials may be scored on.

    For a model that animates a picture these are the clips, since a photo's right answer would be not to move.
    """
    clips = [example for example in examples if example.frame_numbers]
    return clips if model.family.animates and clips else examples


def _every_clip_in_turn(examples: list[Example]) -> list[Example]:
    """First pieces before later ones, so that a few samples don't all start from one clip."""
    return sorted(examples, key=lambda example: example.frame_numbers[:1])


def _without(lookalikes: set[str], training: list[Example], warnings: list[str]) -> list[Example]:
    names = sorted(Path(each.path).name for each in training if each.pixels in lookalikes)
    if len(names) == len(training):
        warnings.append(
            "Every image is nearly the same as a held-out one, so the score rewards memorising. Add others."
        )
        return training
    if names:
        warnings.append(f"Near-duplicates of a held-out image aren't trained on: {first_few(names)}.")
    return [each for each in training if each.pixels not in lookalikes]


def _mask_warnings(examples: list[Example]) -> list[str]:
    bare = [Path(each.path).name for each in examples if not each.mask]
    if len(bare) == len(examples):
        remedy = "Name the mask of a.jpg a-masklabel.png, a_mask.png or masks/a.png."
        if any(example.frame_numbers for example in examples):
            remedy += " A clip's mask must be one still picture."
        raise InputError.at("data.path", f"holds no masks, which masked_loss needs. {remedy}")
    return [f"With no mask, the loss covers the whole of {first_few(bare)}."] if bare else []
