"""Stock pipelines of every family, with tiny random weights and the real models' scaling factors."""

import re
import string

import diffusers as d
import numpy as np
import torch
import transformers as t
from PIL import Image

from tests.support import tiny_newer, tiny_video
from trainable.models.families.qwen_edit import mark_picture_tokens
from trainable.models.loading import stills_processor


def clip(kind=t.CLIPTextModel, width=16):
    letters = string.ascii_lowercase + "<>-_,"
    words = [*letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = t.CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[], model_max_length=77)
    special = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1, "pad_token_id": len(words) - 1}
    sizes = {"hidden_size": width, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return kind(t.CLIPTextConfig(vocab_size=len(words), projection_dim=width, **sizes, **special)), tokenizer


def t5():
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase]
    tokenizer = t.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    config = t.T5Config(vocab_size=len(pieces), d_model=48, d_kv=8, d_ff=32, num_layers=1, num_heads=1)
    return t.T5EncoderModel(config), tokenizer


def vae(channels=4, **factors):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return d.AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=4, latent_channels=channels, **blocks, **factors)


def unet(**changes):
    blocks = {
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
    }
    sizes = {"sample_size": 8, "block_out_channels": [16, 32], "layers_per_block": 1, "norm_num_groups": 4}
    return d.UNet2DConditionModel(**sizes | blocks | {"cross_attention_dim": 16, "attention_head_dim": 2} | changes)


def ddim(**changes):
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
    return d.DDIMScheduler(**betas, clip_sample=False, steps_offset=1, **changes)


def ddpm():
    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    denoiser = d.UNet2DModel(
        sample_size=16, block_out_channels=[8, 16], layers_per_block=1, norm_num_groups=4, **blocks
    )
    return d.DDPMPipeline(denoiser, d.DDPMScheduler())


def sd(kind=d.StableDiffusionPipeline, channels=4, **schedule):
    parts = vae(scaling_factor=0.18215), *clip(), unet(in_channels=channels), ddim(**schedule)
    return kind(*parts, None, None, requires_safety_checker=False)


def sdxl(**sizes):
    (first, tokenizer), (second, tokenizer_2) = clip(), clip(t.CLIPTextModelWithProjection)
    added = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 40,
    }
    denoiser = unet(cross_attention_dim=32, use_linear_projection=True, **added, **sizes)
    return d.StableDiffusionXLPipeline(
        vae(scaling_factor=0.13025), first, second, tokenizer, tokenizer_2, denoiser, ddim()
    )


def sd3():
    sizes = {"num_layers": 2, "attention_head_dim": 16, "num_attention_heads": 2, "caption_projection_dim": 32}
    denoiser = d.SD3Transformer2DModel(
        sample_size=8, joint_attention_dim=48, pooled_projection_dim=32, pos_embed_max_size=16, **sizes
    )
    clips = (*clip(t.CLIPTextModelWithProjection), *clip(t.CLIPTextModelWithProjection))
    autoencoder = vae(16, scaling_factor=1.5305, shift_factor=0.0609)
    return d.StableDiffusion3Pipeline(
        denoiser, d.FlowMatchEulerDiscreteScheduler(shift=3.0), autoencoder, *clips, *t5()
    )


def flux(kind=d.FluxPipeline, **changes):
    sizes = {
        "num_layers": 1,
        "num_single_layers": 1,
        "attention_head_dim": 16,
        "num_attention_heads": 2,
        "axes_dims_rope": [4, 6, 6],
    }
    denoiser = d.FluxTransformer2DModel(
        joint_attention_dim=48, pooled_projection_dim=16, guidance_embeds=True, **sizes | changes
    )
    scheduler = d.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    return kind(scheduler, vae(16, scaling_factor=0.3611, shift_factor=0.1159), *clip(), *t5(), denoiser)


PIPELINES = {
    "ddpm": ddpm,
    "sd": sd,
    "sd-velocity": lambda: sd(prediction_type="v_prediction", rescale_betas_zero_snr=True),
    "edit": lambda: sd(d.StableDiffusionInstructPix2PixPipeline, channels=8),
    "sdxl": sdxl,
    "sdxl-deep": lambda: sdxl(  # with the released one's blocks, which its original names count
        block_out_channels=[8, 16, 16],
        layers_per_block=2,
        down_block_types=["DownBlock2D", *["CrossAttnDownBlock2D"] * 2],
        up_block_types=[*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"],
    ),
    "sd3": sd3,
    "flux": flux,
    "flux-double": lambda: flux(num_single_layers=0),
    "flux2": tiny_newer.flux2,
    "flux2_klein": tiny_newer.flux2_klein,
    "flux3_klein": tiny_newer.flux3_klein,
    "flux3_klein-distilled": lambda: tiny_newer.flux3_klein(is_distilled=True),
    "z_image": lambda: tiny_newer.z_image(vae(16, scaling_factor=0.3611, shift_factor=0.1159)),
    "qwen_image": tiny_newer.qwen_image,
    "krea2": tiny_newer.krea2,
    "qwen_image21": tiny_newer.qwen_image21,
    "anima": lambda: tiny_newer.anima(t5()[1]),
    "flux2_klein_edit": tiny_newer.flux2_klein,
    "krea2_edit": tiny_newer.krea2,
    "kontext": lambda: flux(d.FluxKontextPipeline),
    "qwen_edit": lambda: tiny_newer.qwen_image(d.QwenImageEditPipeline),
    "qwen_edit_plus": lambda: tiny_newer.qwen_image(d.QwenImageEditPlusPipeline, zero_cond_t=True),
    **tiny_video.PIPELINES,
}


def save(name, folder):
    torch.manual_seed(0)
    PIPELINES[name]().save_pretrained(str(folder))
    name_the_stock_processor(folder)
    return folder


def name_the_stock_processor(folder):
    for index in folder.glob("model_index.json"):
        index.write_text(
            re.sub(r'"[\w.]+",\s*"StillsProcessor"', '"transformers", "Qwen2VLProcessor"', index.read_text())
        )


def stock(folder):
    """The pipeline as its users load it, but for the video processor that would need torchvision."""
    if (folder / "modular_model_index.json").exists():
        pipeline = d.ModularPipeline.from_pretrained(str(folder))
        if "prompt_upsampler" in (blocks := pipeline.blocks).sub_blocks:  # FLUX 3's, which is a language model
            del blocks.sub_blocks["prompt_upsampler"]
            pipeline = blocks.init_pipeline(str(folder))
        pipeline.load_components(pretrained_model_name_or_path=str(folder))
        pipeline.tokenizer.tokenizer = pipeline.tokenizer  # FLUX 3's steps take it for a processor
        return pipeline
    if not (folder / "processor").exists():
        return d.DiffusionPipeline.from_pretrained(folder)
    pipeline = d.DiffusionPipeline.from_pretrained(
        folder, processor=stills_processor().from_pretrained(folder / "processor")
    )
    pipeline.vae_scale_factor = 2  # Qwen-Image 2.1's takes 16 for granted
    pipeline.text_encoder.register_forward_pre_hook(mark_picture_tokens, with_kwargs=True)
    return pipeline


def image_encoder(folder, kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1}
    kind(kind.config_class(image_size=16, patch_size=8, **sizes)).save_pretrained(folder)
    t.SiglipImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)  # only SD3's loader reads one
    return folder


def pictures(folder, count=6, size=(24, 24), seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for number in range(count):
        blotches = Image.fromarray(random.integers(0, 256, (3, 3, 3), dtype=np.uint8))
        blotches.resize(size, Image.Resampling.BILINEAR).save(folder / f"{number}.png")
    return folder


def dino(folder):
    torch.manual_seed(0)
    t.Dinov2Model(t.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)).save_pretrained(folder)
    return folder
