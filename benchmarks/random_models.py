"""SD 1.5 and SDXL with their real shapes and random weights, so that nothing is downloaded."""

import diffusers as d
import torch
import transformers as t

from tests.support import tiny


def _clip(kind, width, layers):
    tokenizer = tiny.clip()[1]
    sizes = {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
    }
    return kind(t.CLIPTextConfig(projection_dim=width, **sizes)), tokenizer


def _vae():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    return d.AutoencoderKL(block_out_channels=[128, 256, 512, 512], layers_per_block=2, **blocks)


def sd():
    unet = d.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return d.StableDiffusionPipeline(
        _vae(), *_clip(t.CLIPTextModel, 768, 12), unet, tiny.ddim(), None, None, requires_safety_checker=False
    )


def sdxl():
    unet = d.UNet2DConditionModel(
        sample_size=128,
        down_block_types=["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        block_out_channels=[320, 640, 1280],
        transformer_layers_per_block=[1, 2, 10],
        attention_head_dim=[5, 10, 20],
        cross_attention_dim=2048,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=256,
        projection_class_embeddings_input_dim=2816,
    )
    (first, tokenizer), (second, tokenizer_2) = (
        _clip(t.CLIPTextModel, 768, 12),
        _clip(t.CLIPTextModelWithProjection, 1280, 32),
    )
    return d.StableDiffusionXLPipeline(_vae(), first, second, tokenizer, tokenizer_2, unet, tiny.ddim())


def save(name, folder, device="cpu"):
    with torch.device(device):
        pipeline = {"sd": sd, "sdxl": sdxl}[name]()
    pipeline.to(torch.bfloat16).save_pretrained(folder)
    return folder
