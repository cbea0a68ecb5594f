"""What stays loaded between trials: the frozen model, the encoded data, the judges, and the base model's losses."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from trainable.cache.encodings import Cache, Prompt, squared
from trainable.cache.generated import generated_examples
from trainable.config import Recipe
from trainable.data.example import Example
from trainable.data.order import PRIOR, TRAINING, Order, seed_of
from trainable.errors import InputError, Problem
from trainable.evaluation.drift import unrelated_prompts
from trainable.evaluation.photo_review import review_photos
from trainable.evaluation.probe import BaseCurve, Probe, even_levels
from trainable.evaluation.sample_judge import SampleJudge
from trainable.evaluation.samples import prompts_to_draw
from trainable.evaluation.score import MIN_ROWS, score
from trainable.evaluation.set_judge import JudgedPictures
from trainable.messages import MOST_PHOTOS_SHOWN, Judgement, JudgeSettings, Loaded
from trainable.methods import Adapter, attached, untrained
from trainable.methods.starting_lora import StartingLora
from trainable.models.model import Model
from trainable.models.model_files import from_this_machine
from trainable.models.source import ModelSource
from trainable.phrases import counted
from trainable.training.background import SubjectMasks, subject_masks_of
from trainable.training.setup import Setup
from trainable.training.spilling import forbid_spilling
from trainable.training.trainer import Trainer, make_accelerator

_CLASS_IMAGE_STEPS = 30


@dataclass(frozen=True)
class Reference:
    """The losses before any training."""

    held_out: np.ndarray
    curve: BaseCurve
    first_score: float  # over 1 where the untrained adapter itself disturbs the model
    of_the_start: Judgement | None = None  # where pictures decide, and trials start from a LoRA


class WarmModel:
    """A worker's frozen model, with all that its trials and judging jobs share."""

    def __init__(self, setup: Setup, use_gpu: bool, heartbeat: Callable[[], None] = lambda: None) -> None:
        self.setup, self.use_gpu, self.heartbeat = setup, use_gpu, heartbeat
        self.accelerator = make_accelerator(setup.baseline, use_gpu)
        forbid_spilling(self.accelerator.device)
        self._references: dict[bool, Reference] = {}
        self._judges: dict[JudgeSettings, SampleJudge] = {}
        self.start: StartingLora | None = None
        self.cache = self.sample_cache = self._cache_for(setup.model)
        self.model = self.cache.model
        if setup.baseline.start_from:
            self.start = StartingLora.read(Path(setup.baseline.start_from), self.model.source)
            self.model.starting_layers = self.start.layers
        self.model.compiles = setup.compiles
        self.encoded = self._encode()
        self.class_examples = self._class_examples()
        most_photos = None if setup.needs_subject_masks else MOST_PHOTOS_SHOWN  # so that a huge set starts soon
        self.review = review_photos(setup.dataset, setup.subject_finder, self.model.device, heartbeat, most_photos)
        self.model.enter("training")
        self.held_out = Probe(self.cache, setup.dataset.validation, even_levels(setup.budget.noise_levels), setup.seed)
        if self.accelerator.is_main_process:  # no other worker's reply is read
            self._prepare_to_draw()

    @cached_property
    def subject_masks(self) -> SubjectMasks:
        """Where the subject is in each photo, for the trials that learn it alone."""
        return subject_masks_of(self.review)

    @contextmanager
    def drawing(self) -> Iterator[Model]:
        """The model that pictures are drawn on. If that isn't the one that is trained, they swap for the block."""
        sample_model = self.sample_cache.model
        if sample_model is self.model:
            yield sample_model
            return
        self.model.step_aside()
        try:
            sample_model.come_back()
            yield sample_model
        finally:
            sample_model.step_aside()
            self.model.come_back()

    def judge_for(self, judging: JudgeSettings) -> SampleJudge:
        """The judge of these pictures, which is made on first use: while drawing, and with no adapter attached."""
        if judging not in self._judges:
            self._judges[judging] = SampleJudge(judging, self.sample_cache, self.setup.dataset, self.heartbeat)
        return self._judges[judging]

    def judge_in_training(self, judging: JudgeSettings, recipe: Recipe, adapter: Adapter) -> JudgedPictures:
        """Draws and judges a trial's pictures at a checkpoint, and leaves the model ready to train on."""
        with self.drawing() as model, ExitStack() as on_the_other_model:
            if model is not self.model:
                copy = on_the_other_model.enter_context(attached(model, recipe))
                copy.load(adapter.export())
            judged = self.judge_for(judging).draw_and_judge()
            model.enter("training")
        return judged

    @contextmanager
    def training(self, recipe: Recipe) -> Iterator[tuple[Adapter, Trainer]]:
        """A fresh adapter, optimizer and scaler. Nothing of them outlives the block."""
        model, data, seed = self.model, self.setup.dataset, recipe.seed or 0
        model.enter("training")
        for denoiser in model.denoisers.values():
            if recipe.gradient_checkpointing:
                denoiser.enable_gradient_checkpointing()
            else:
                denoiser.disable_gradient_checkpointing()
        if self.start:  # which may have been trained on this very seed, and has nothing to gain from the same noise
            seed = seed_of(seed, int(self.start.digest, 16))
        order = Order(data.at_every_size, seed, TRAINING, data.settings.random_flip, data.tag_shuffle)
        prior = Order(self.class_examples, seed, PRIOR, data.settings.random_flip) if self.class_examples else None
        with ExitStack() as on_the_model:
            adapter = on_the_model.enter_context(attached(model, recipe))
            if self.start:
                self.start.load_into(adapter, recipe.lora_rank)
            if self.setup.trials_per_worker > 1:  # each pass then routes its own trials
                on_the_model.close()
            accelerator = make_accelerator(recipe, self.use_gpu)
            masks = self.subject_masks if recipe.learns_the_subject_alone else {}
            yield adapter, Trainer(model, adapter, recipe, self.cache, order, prior, accelerator, masks)

    @property
    def loaded(self) -> Loaded:
        """What the worker tells the driver once it is ready."""
        warnings = []
        if self.use_gpu and self.model.device.type == "cpu":
            warnings.append("A worker was given a GPU that its torch can't use, so it trains on the CPU.")
        warnings += dict.fromkeys([*self.model.warnings, *self.sample_cache.model.warnings, *self.review.warnings])
        # Where pictures decide, the search hears of a style from the judge, and leaves the key alone.
        is_tried_anyway = self.setup.baseline.learns_the_subject_alone or not self.setup.judging
        if self.setup.needs_subject_masks and not self.subject_masks and is_tried_anyway:
            warnings.append(
                "The photos were taken to show a style, so `background` changes nothing. "
                "If they show one subject, start another sweep with samples.likeness_of: subject."
            )
        if self.cache.damaged:
            warnings.append(f"Encoded {counted(self.cache.damaged, 'damaged file')} of the cache again.")
        assumptions = next((judge.base.judgement.assumptions for judge in self._judges.values()), None)
        return Loaded(self.encoded, tuple(warnings), assumptions)

    def validate(self, recipe: Recipe) -> np.ndarray:
        """The held-out losses of the model as it stands."""
        return self.held_out.losses(recipe, self.accelerator, self.heartbeat)

    def reference(self, recipe: Recipe) -> Reference:
        """The losses that this recipe's are compared with. Call it while no adapter is attached."""
        if recipe.trains_text not in self._references:  # live and cached text embeddings differ by rounding
            typical = Probe(self.cache, self._typical_examples(), list(BaseCurve.LEVELS), self.setup.seed)
            with untrained(self.model, recipe):
                held_out, training = self.validate(recipe), typical.losses(recipe, self.accelerator, self.heartbeat)
            if not all(np.isfinite(losses).all() and (losses > 0).all() for losses in (held_out, training)):
                remedy = (
                    "Use bf16 or no mixed precision."
                    if self.model.dtype == torch.float16
                    else "Are its weights damaged?"
                )
                raise InputError(Problem(f"its loss is zero or not finite before any training. {remedy}", "model"))
            first, of_the_start, baseline = held_out, None, self.setup.baseline
            if recipe.method_spec.shows_references or self.start:  # divergence is judged from where a trial starts
                with attached(self.model, baseline) as adapter:
                    if self.start:
                        self.start.load_into(adapter, baseline.lora_rank)
                    first, training = self.validate(recipe), typical.losses(recipe, self.accelerator, self.heartbeat)
                    if self.start and self.setup.judging and self.accelerator.is_main_process:
                        _, of_the_start = self.judge_in_training(self.setup.judging, baseline, adapter)
            reference = Reference(held_out, BaseCurve(training), score(first, held_out), of_the_start)
            self._references[recipe.trains_text] = reference
        return self._references[recipe.trains_text]

    def _typical_examples(self) -> list[Example]:
        """A few of the training photos, at each of the resolutions in turn."""
        at_every_size = [example.at_every_size() for example in self.setup.dataset.training[:MIN_ROWS]]
        return [sizes[number % len(sizes)] for number, sizes in enumerate(at_every_size)]

    def _cache_for(self, source: ModelSource) -> Cache:
        source = from_this_machine(source, self.setup.downloads, self.heartbeat)
        return Cache(self.setup.cache, Model(source, self.setup.baseline, self.accelerator.device, self.heartbeat))

    def _prepare_to_draw(self) -> None:
        """Loads any other model to draw on, and the judge, so that a fault in either shows before any training."""
        setup = self.setup
        if setup.sample_model:
            self.sample_cache = self._cache_for(setup.sample_model)
            self.sample_cache.model.starting_layers = self.model.starting_layers
        with self.drawing() as model:
            if setup.sample_model:
                self.sample_cache.fill_text(self._prompts_beside_the_captions())
                self.sample_cache.fill_images(setup.dataset.validation if setup.model.image_encoder else [])
                model.enter("training")
            if setup.judging:
                model.keeps_the_vae = True
                self.judge_for(setup.judging)

    def _prompts_beside_the_captions(self) -> list[Prompt]:
        setup, data = self.setup, self.setup.dataset
        texts = ["", *unrelated_prompts(data), data.settings.class_prompt or ""]
        source = squared(data.validation[0], data.resolution)
        return [*(Prompt(text, source) for text in texts), *prompts_to_draw(data, setup.prompts, setup.negative_prompt)]

    def _encode(self) -> int:
        """Encodes all that the sweep needs, before the denoiser loads. Returns how much of the data was missing."""
        setup, data = self.setup, self.setup.dataset
        examples = data.at_every_size + data.validation + data.class_examples
        if tags := data.tag_shuffle:
            examples += [replace(each, caption=text) for each in data.at_every_size for text in tags.captions(each)]
        views = [(example, flip) for example in examples for flip in {False, data.settings.random_flip}]
        captions = [Prompt(example.caption, example, flip) for example, flip in views]
        prompts = [*captions, *self._prompts_beside_the_captions()]
        if setup.drops_captions:
            prompts += [Prompt("", example, flip) for example, flip in views]

        new_texts = self.cache.fill_text(prompts)
        new_captions = new_texts & {"", *(caption.text for caption in captions)}
        new_images = self.cache.fill_images(data.at_every_size + data.class_examples, data.settings.random_flip)
        new_images += self.cache.fill_images(data.validation)
        return len(new_captions) + new_images

    def _class_examples(self) -> list[Example]:
        data = self.setup.dataset
        if not data.settings.class_prompt:
            return data.class_examples
        missing = [data.settings.class_prompt] * (data.settings.num_class_images - len(data.class_examples))
        flips = data.settings.random_flip
        return data.class_examples + generated_examples(
            self.cache, missing, data.resolution, _CLASS_IMAGE_STEPS, flips=flips
        )
