"""The model families. Each one's tensor code is the module of its name in `trainable.models.families`."""

from dataclasses import dataclass, replace
from functools import partial

_ATTENTION = ("to_q", "to_k", "to_v", "to_out.0")
_JOINT_ATTENTION = (*_ATTENTION, "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
_FEED_FORWARD = ("ff.net.0.proj", "ff.net.2", "ff_context.net.0.proj", "ff_context.net.2")


@dataclass(frozen=True)
class TextEncoder:
    """One of a family's text encoders."""

    part: str  # its name in the pipeline
    short_name: str  # its key in a file of embeddings
    checkpoint_prefixes: tuple[str, ...]  # where single files keep it
    lora_targets: tuple[str, ...] = ()  # none if it is never trained, and so always read from the cache
    tokens: int = 77  # the most that it reads, as the stock pipeline calls it
    sees_source: bool = False  # whether it reads an edit's source images too
    helpers: tuple[str, ...] = ()  # the pipeline's other parts that encoding a prompt takes, beside its tokenizer
    is_quantized: bool = False  # whether `quantize` applies to it too, since it would fit no usual card
    has_a_processor: bool = False  # in its tokenizer's place, of which only the tokenizer is loaded

    @property
    def tokenizer(self) -> str:
        return tokenizer_of(self.part)


@dataclass(frozen=True)
class Family:
    """What planning needs to know of a kind of model, without loading one."""

    name: str
    title: str
    pipelines: tuple[str, ...]  # the diffusers classes that mark it; the first draws its samples
    channels: tuple[int, ...]  # that its denoiser takes
    encoders: tuple[TextEncoder, ...] = ()
    denoiser: str = "unet"
    has_vae: bool = True
    most_sources: int = 0  # of the images that it edits, for each example
    edit_family: str | None = None  # what its models are when they are trained on pairs
    frames_a_second: int = 0  # if it makes video
    animates: bool = False  # whether each of its clips starts from a picture
    second_denoiser: str | None = None  # the part to which some of its models leave the low noise levels
    picture_parts: tuple[str, ...] = ()  # that encoding or drawing a picture takes, beside the VAE
    usual_side: int = 128  # of its latents, if its config states none
    patch: int | None = None  # of which each side of its latents must be a multiple
    keys: tuple[str, ...] = ("snr_gamma",)  # the `train` keys that not every family takes
    lora_targets: tuple[str, ...] | str = _ATTENTION  # or a named set
    lora_scope: str = ""  # the named sets of targets keep to layers whose names hold this expression
    sampling_passes: int = 2  # of the denoiser in one step of the stock pipeline
    kohya: str | None = "unet"  # its layout in `trainable.formats.kohya`, if diffusers can read that back
    original_names: str | None = "unet"  # its kind in `trainable.formats.original_names`, unless they are diffusers'
    comfyui_needs_those: bool = False  # whether ComfyUI knows its layers only by the original names
    warning_for_foreign_files: str | None = None  # shown where another trainer's weights are judged on it
    kohya_version: str = "sd_v1"  # as kohya's metadata names it
    takes_references: bool = False  # whether diffusers loads an IP-Adapter into it
    undistilled: str | None = None  # the model to train in the place of one that is distilled to a few steps
    distilled_steps: int = 4  # in which such a model draws
    negative_prompt: str | None = None  # that its makers draw with, and without which its pictures are poor
    built_in_shift: float | None = None  # of the scheduler that its pipeline makes, where a model comes with none
    keeps_rows_apart: bool = True  # whether each layer's input is in the examples' order, as many rows for each
    fits_in_fp16: bool = True  # whether its activations stay in that range; if not, its half precision is bf16 alone
    usual_images: int = 1600  # of one training: sd-scripts' `max_train_steps`, at its batch of 1
    same_targets: tuple[str, ...] = ()  # named sets of targets that are the same layers in this family
    default_targets_are_attention: bool = True  # whether `lora_targets` above are the layers of that named set

    def first_name_of(self, targets: str | None) -> str | None:
        """One name for all the named sets that are the same layers as this. None is the family's default."""
        if targets is None and self.default_targets_are_attention:
            targets = "attention"
        return self.same_targets[0] if targets in self.same_targets else targets

    @property
    def can_be_loaded(self) -> bool:
        return bool(self.pipelines)

    @property
    def denoisers(self) -> tuple[str, ...]:
        return (self.denoiser, self.second_denoiser) if self.second_denoiser else (self.denoiser,)

    @property
    def edits(self) -> bool:
        return self.most_sources > 0

    @property
    def reads_text(self) -> bool:
        return bool(self.encoders)

    @property
    def is_flow(self) -> bool:
        return "flow_shift" in self.keys

    @property
    def trainable_encoders(self) -> tuple[TextEncoder, ...]:
        return tuple(encoder for encoder in self.encoders if encoder.lora_targets)


def tokenizer_of(encoder: str) -> str:
    return encoder.replace("text_encoder", "tokenizer")


def parts_of(encoders: tuple[TextEncoder, ...]) -> tuple[str, ...]:
    """The names of the pipeline's parts that these encoders need."""
    names = []
    for encoder in encoders:
        names += [encoder.part, encoder.tokenizer, *encoder.helpers]
    return tuple(names)


_CLIP_TARGETS = ("q_proj", "k_proj", "v_proj", "out_proj")
_CLIP_L = TextEncoder(
    "text_encoder", "clip_l", ("cond_stage_model.", "conditioner.embedders.0.", "text_encoders.clip_l."), _CLIP_TARGETS
)
_CLIP_G = TextEncoder("text_encoder_2", "clip_g", ("conditioner.embedders.1.", "text_encoders.clip_g."), _CLIP_TARGETS)
_T5 = TextEncoder("text_encoder_3", "t5", ("text_encoders.t5xxl.",), tokens=256)
_FLOW_KEYS = ("weighting_scheme", "logit_mean", "logit_std", "mode_scale", "precondition_outputs", "flow_shift")
_QWEN3 = TextEncoder("text_encoder", "Qwen3", (), tokens=512)
_QWEN_VL = TextEncoder("text_encoder", "Qwen2.5-VL", (), tokens=512)
_SEEING_QWEN_VL = replace(_QWEN_VL, tokens=2048, sees_source=True, helpers=("processor",))
_QWEN3_VL = TextEncoder("text_encoder", "Qwen3-VL", (), tokens=507)

# What the flow transformers have in common.
_transformer = partial(
    Family,
    denoiser="transformer",
    patch=2,
    keys=_FLOW_KEYS,
    lora_targets="attention",
    lora_scope="transformer_blocks",
    kohya=None,
    original_names=None,
    usual_images=2000,  # ai-toolkit's examples
    same_targets=("all-linear", "blocks", "all"),
)
_WITHOUT_MODULATION = ("attention+ff", "all-linear", "blocks", "all")  # where blocks have no other linear layers
_NEWER_IMAGES = 3000  # ai-toolkit's form for a new job, where it has no example
_EDIT_IMAGES = 3000  # ai-toolkit's examples for edit models
_flux = partial(
    _transformer,
    channels=(64,),
    encoders=(_CLIP_L, replace(_T5, part="text_encoder_2", tokens=512)),
    keys=(*_FLOW_KEYS, "guidance_scale"),
    lora_targets=_JOINT_ATTENTION + _FEED_FORWARD,
    default_targets_are_attention=False,
    sampling_passes=1,
    kohya="flux",
    original_names="flux",
    kohya_version="flux1",
)
_qwen_edit = partial(
    _transformer,
    channels=(64,),
    encoders=(_SEEING_QWEN_VL,),
    most_sources=1,
    usual_images=_EDIT_IMAGES,
    fits_in_fp16=False,
)
_klein = partial(
    _transformer,
    pipelines=("Flux2KleinPipeline",),
    channels=(128,),
    encoders=(_QWEN3,),
    original_names="flux2",
    undistilled="black-forest-labs/FLUX.2-klein-base-4B (or -base-9B)",
    usual_images=_NEWER_IMAGES,
    same_targets=_WITHOUT_MODULATION,
)
_krea2 = partial(
    _transformer,
    pipelines=("Krea2Pipeline",),
    channels=(64,),
    original_names="krea2",
    undistilled="krea/Krea-2-Raw",
    distilled_steps=8,
    usual_images=_NEWER_IMAGES,
    same_targets=_WITHOUT_MODULATION,
)
# Wan's own default. It names faults, such as overexposure, a still picture and extra fingers.
_WANS_NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，"
    "JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，"
    "形态畸形的肢体，手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"
)
_wan = partial(
    _transformer,
    encoders=(TextEncoder("text_encoder", "UMT5", (), tokens=512),),
    frames_a_second=16,
    second_denoiser="transformer_2",
    negative_prompt=_WANS_NEGATIVE_PROMPT,
    usual_side=80,  # as many pixels as 480p
    lora_scope="blocks",
    original_names="wan",
    comfyui_needs_those=True,
    keeps_rows_apart=False,  # each expert takes its own rows
    fits_in_fp16=False,
    same_targets=_WITHOUT_MODULATION,
)

FAMILIES = {
    family.name: family
    for family in (
        Family(
            "ddpm",
            "DDPM",
            ("DDIMPipeline", "DDPMPipeline"),
            (1, 3),
            has_vae=False,
            sampling_passes=1,
            kohya=None,
            original_names=None,
            same_targets=("attention", "attention+ff"),
        ),
        Family(
            "sd",
            "SD 1.x and 2.x",
            ("StableDiffusionPipeline",),
            (4,),
            (_CLIP_L,),
            takes_references=True,
            undistilled="Stable Diffusion 2.1 base",
        ),
        Family(
            "sdxl",
            "SDXL",
            ("StableDiffusionXLPipeline",),
            (4,),
            (_CLIP_L, _CLIP_G),
            kohya="sdxl",
            kohya_version="sdxl_base_v1-0",
            takes_references=True,
            undistilled="stabilityai/stable-diffusion-xl-base-1.0",
        ),
        _transformer(
            "sd3",
            "SD3",
            ("StableDiffusion3Pipeline",),
            (16,),
            (_CLIP_L, _CLIP_G, _T5),
            lora_targets=_JOINT_ATTENTION,
            original_names="sd3",
            takes_references=True,
            undistilled="stabilityai/stable-diffusion-3.5-large",
        ),
        _flux("flux", "Flux.1", ("FluxPipeline",), undistilled="black-forest-labs/FLUX.1-dev"),
        _transformer(
            "flux2",
            "FLUX.2 dev",
            ("Flux2Pipeline",),
            (128,),
            (TextEncoder("text_encoder", "Mistral", (), tokens=512, is_quantized=True),),
            keys=(*_FLOW_KEYS, "guidance_scale"),
            sampling_passes=1,
            original_names="flux2",
            usual_images=_NEWER_IMAGES,
            same_targets=_WITHOUT_MODULATION,
        ),
        _klein("flux2_klein", "FLUX.2 klein", edit_family="flux2_klein_edit"),
        _transformer(
            "flux3_klein",
            "FLUX 3 Klein",
            ("Flux3ModularPipeline", "Flux3DistilledModularPipeline"),
            (128,),
            (replace(_QWEN3_VL, tokens=8184, is_quantized=True, has_a_processor=True),),
            lora_scope=r"blocks\.(image\.)?\d",  # and not those for reference pictures, which never run here
            original_names="flux3",
            comfyui_needs_those=True,
            undistilled="black-forest-labs/flux-3-image-klein-base",
            distilled_steps=16,
            built_in_shift=6.93,
            keeps_rows_apart=False,  # captions of different lengths take a pass each
            fits_in_fp16=False,
            usual_images=_NEWER_IMAGES,
            same_targets=_WITHOUT_MODULATION,
        ),
        _transformer(
            "z_image",
            "Z-Image",
            ("ZImagePipeline",),
            (16,),
            (_QWEN3,),
            lora_scope=r"layers\.",
            original_names="z_image",
            fits_in_fp16=False,
            keeps_rows_apart=False,
            undistilled="Tongyi-MAI/Z-Image",
            distilled_steps=8,
            usual_images=_NEWER_IMAGES,
        ),
        _transformer("qwen_image", "Qwen-Image", ("QwenImagePipeline",), (64,), (_QWEN_VL,), fits_in_fp16=False),
        _transformer(
            "qwen_image21",
            "Qwen-Image 2.1",
            ("QwenImage21Pipeline",),
            (64,),
            (replace(_QWEN3_VL, helpers=("processor",)),),
            picture_parts=("processor",),  # without which its pipeline can't be built
            usual_side=64,
            original_names="qwen_image21",
            keeps_rows_apart=False,  # captions of different lengths take a pass each
            fits_in_fp16=False,
            usual_images=_NEWER_IMAGES,
            same_targets=_WITHOUT_MODULATION,
        ),
        _krea2("krea2", "Krea 2", encoders=(_QWEN3_VL,), edit_family="krea2_edit"),
        _transformer(
            "anima",
            "Anima",
            ("AnimaModularPipeline",),
            (16,),
            (replace(_QWEN3, helpers=("t5_tokenizer", "text_conditioner")),),
            original_names="anima",
            comfyui_needs_those=True,
            fits_in_fp16=False,
            usual_images=_NEWER_IMAGES,
        ),
        _wan("wan", "Wan text to video", ("WanPipeline",), (16, 48)),
        _wan(
            "wan_i2v",
            "Wan image to video",
            ("WanImageToVideoPipeline",),
            (36, 48),
            animates=True,
            picture_parts=("image_encoder", "image_processor"),
        ),
        _flux("kontext", "Flux Kontext", ("FluxKontextPipeline",), most_sources=1, usual_images=_EDIT_IMAGES),
        _qwen_edit("qwen_edit", "Qwen-Image-Edit", ("QwenImageEditPipeline",)),
        _qwen_edit(
            "qwen_edit_plus",
            "Qwen-Image-Edit 2509 and later",
            ("QwenImageEditPlusPipeline",),
            most_sources=3,
            keeps_rows_apart=False,
        ),
        _klein("flux2_klein_edit", "FLUX.2 klein on pairs", most_sources=4),
        _krea2(
            "krea2_edit",
            "Krea 2 on pairs",
            encoders=(replace(_QWEN3_VL, tokens=2048, sees_source=True),),
            warning_for_foreign_files="Krea 2's edits are drawn without ai-toolkit's kv_cache, "
            "so a file that was trained with it may rank too low.",
            most_sources=3,
            keeps_rows_apart=False,
        ),
        Family(
            "edit",
            "8-channel edit models",
            ("StableDiffusionInstructPix2PixPipeline", "StableDiffusionPipeline"),
            (8,),
            (_CLIP_L,),
            most_sources=1,
            keys=("snr_gamma", "conditioning_dropout_prob"),
            sampling_passes=3,
            usual_images=_EDIT_IMAGES,
        ),
    )
}


# Stands for any model that only another trainer loads. It has no module, so it isn't among FAMILIES.
OTHER = Family(
    "other",
    "a model that diffsweep doesn't load",
    pipelines=(),
    channels=(),
    encoders=(TextEncoder("text_encoder", "text", ()),),
    denoiser="transformer",
    usual_side=512,
    patch=1,
    kohya=None,
    original_names=None,
)
