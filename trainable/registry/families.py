"""The model families. Each one's tensor code is the module of its name in `trainable.models.families`."""

from dataclasses import dataclass, replace

_ATTENTION = ("to_q", "to_k", "to_v", "to_out.0")
_JOINT_ATTENTION = (*_ATTENTION, "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
_FEED_FORWARD = ("ff.net.0.proj", "ff.net.2", "ff_context.net.0.proj", "ff_context.net.2")


@dataclass(frozen=True)
class TextEncoder:
    part: str  # its name in the pipeline
    short_name: str  # its key in a file of embeddings
    checkpoint_prefixes: tuple[str, ...]  # where single files keep it
    lora_targets: tuple[str, ...] = ()  # none if it is never trained, and so always read from the cache
    tokens: int = 77  # the most that it reads, as the stock pipeline calls it

    @property
    def tokenizer(self) -> str:
        return tokenizer_of(self.part)


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    pipelines: tuple[str, ...]  # the diffusers classes that mark it; the first draws its samples
    channels: tuple[int, ...]  # that its denoiser takes
    encoders: tuple[TextEncoder, ...] = ()
    denoiser: str = "unet"
    has_vae: bool = True
    edits: bool = False  # whether each example has a source image
    patch: int | None = None  # the side of the latents' square that makes one token
    keys: tuple[str, ...] = ("snr_gamma",)  # the `train` keys that not every family takes
    lora_targets: tuple[str, ...] = _ATTENTION
    lora_scope: str = ""  # the named sets of targets keep to layers whose names hold this
    sampling_passes: int = 2  # of the denoiser in one step of the stock pipeline
    kohya: str | None = "unet"  # its layout in `trainable.formats.kohya`, if diffusers can read that back
    kohya_version: str = "sd_v1"  # as kohya's metadata names it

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
    return tuple(name for encoder in encoders for name in (encoder.part, encoder.tokenizer))


_CLIP_TARGETS = ("q_proj", "k_proj", "v_proj", "out_proj")
_CLIP_L = TextEncoder(
    "text_encoder", "clip_l", ("cond_stage_model.", "conditioner.embedders.0.", "text_encoders.clip_l."), _CLIP_TARGETS
)
_CLIP_G = TextEncoder("text_encoder_2", "clip_g", ("conditioner.embedders.1.", "text_encoders.clip_g."), _CLIP_TARGETS)
_T5 = TextEncoder("text_encoder_3", "t5", ("text_encoders.t5xxl.",), tokens=256)
_FLOW_KEYS = ("weighting_scheme", "logit_mean", "logit_std", "mode_scale", "precondition_outputs", "flow_shift")

FAMILIES = {
    family.name: family
    for family in (
        Family("ddpm", "DDPM", ("DDIMPipeline", "DDPMPipeline"), (1, 3), has_vae=False, sampling_passes=1, kohya=None),
        Family("sd", "SD 1.x and 2.x", ("StableDiffusionPipeline",), (4,), (_CLIP_L,)),
        Family(
            "sdxl", "SDXL", ("StableDiffusionXLPipeline",), (4,), (_CLIP_L, _CLIP_G), kohya_version="sdxl_base_v1-0"
        ),
        Family(
            "sd3",
            "SD3",
            ("StableDiffusion3Pipeline",),
            (16,),
            (_CLIP_L, _CLIP_G, _T5),
            denoiser="transformer",
            patch=2,
            lora_scope="transformer_blocks",
            keys=_FLOW_KEYS,
            lora_targets=_JOINT_ATTENTION,
            kohya=None,
        ),
        Family(
            "flux",
            "Flux.1",
            ("FluxPipeline",),
            (64,),
            (_CLIP_L, replace(_T5, part="text_encoder_2", tokens=512)),
            denoiser="transformer",
            patch=2,
            lora_scope="transformer_blocks",
            keys=(*_FLOW_KEYS, "guidance_scale"),
            lora_targets=_JOINT_ATTENTION + _FEED_FORWARD,
            sampling_passes=1,
            kohya="flux",
            kohya_version="flux1",
        ),
        Family(
            "edit",
            "8-channel edit models",
            ("StableDiffusionInstructPix2PixPipeline", "StableDiffusionPipeline"),
            (8,),
            (_CLIP_L,),
            edits=True,
            keys=("snr_gamma", "conditioning_dropout_prob"),
            sampling_passes=3,
        ),
    )
}
