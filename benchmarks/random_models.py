"""Models with their real shapes and random weights, so that nothing is downloaded."""

import diffusers as d
import torch
import transformers as t
from safetensors.torch import save_file

from tests.support import tiny, tiny_newer
from trainable.models.loading import stills_processor


def _clip(kind, width, layers):
    tokenizer = tiny.clip()[1]
    sizes = {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
    }
    return kind(t.CLIPTextConfig(projection_dim=width, **sizes)), tokenizer


def _vae(**changes):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    return d.AutoencoderKL(block_out_channels=[128, 256, 512, 512], layers_per_block=2, **blocks, **changes)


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


def _t5():
    sizes = {"d_model": 4096, "d_ff": 10240, "d_kv": 64, "num_heads": 64, "num_layers": 24}
    return t.T5EncoderModel(t.T5Config(feed_forward_proj="gated-gelu", **sizes)), tiny.t5()[1]


def _flow_vae():
    return _vae(latent_channels=16, shift_factor=0.1, use_quant_conv=False, use_post_quant_conv=False)


def sd3():
    """3.5 Medium."""
    sizes = {"num_layers": 24, "num_attention_heads": 24, "caption_projection_dim": 1536, "pos_embed_max_size": 384}
    denoiser = d.SD3Transformer2DModel(dual_attention_layers=tuple(range(13)), qk_norm="rms_norm", **sizes)
    clips = *_clip(t.CLIPTextModelWithProjection, 768, 12), *_clip(t.CLIPTextModelWithProjection, 1280, 32)
    return d.StableDiffusion3Pipeline(denoiser, d.FlowMatchEulerDiscreteScheduler(shift=3), _flow_vae(), *clips, *_t5())


def flux(kind=d.FluxPipeline):
    scheduler = d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    denoiser = d.FluxTransformer2DModel(guidance_embeds=True)
    return kind(scheduler, _flow_vae(), *_clip(t.CLIPTextModel, 768, 12), *_t5(), denoiser)


def kontext():
    return flux(d.FluxKontextPipeline)


def _language(width, inner, layers, heads, kv_heads, vocabulary, **others):
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "vocab_size": vocabulary}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128} | others


_QWEN3_4B = _language(2560, 9728, 36, 32, 8, 151936, tie_word_embeddings=True)


def _flow():
    return d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)


def _rope(*sections):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": list(sections)}}


def flux2():
    encoder = t.Mistral3ForConditionalGeneration(t.Mistral3Config())  # Mistral Small 3.1
    return d.Flux2Pipeline(
        _flow(), d.AutoencoderKLFlux2(), encoder, tiny_newer.tokenizer(), d.Flux2Transformer2DModel()
    )


def flux2_klein():
    """4B."""
    sizes = {"num_layers": 5, "num_single_layers": 20, "num_attention_heads": 24, "joint_attention_dim": 7680}
    denoiser, encoder = (
        d.Flux2Transformer2DModel(guidance_embeds=False, **sizes),
        t.Qwen3ForCausalLM(t.Qwen3Config(**_QWEN3_4B)),
    )
    return d.Flux2KleinPipeline(_flow(), d.AutoencoderKLFlux2(), encoder, tiny_newer.tokenizer(), denoiser)


def flux3_klein():
    words, pipeline = tiny_newer.tokenizer(), d.Flux3ModularPipeline()
    text = _QWEN3_4B | _rope(24, 20, 20)
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "depth": 24, "out_hidden_size": 2560}
    config = t.Qwen3VLConfig(text_config=text, vision_config=vision, **tiny_newer.image_token_ids(words))
    parts = {"transformer": d.Flux3Transformer2DModel(), "text_encoder": t.Qwen3VLForConditionalGeneration(config)}
    pipeline.update_components(tokenizer=words, vae=d.AutoencoderKLFlux2(), **parts)
    return pipeline


def z_image():
    encoder = t.Qwen3Model(t.Qwen3Config(**_QWEN3_4B))
    return d.ZImagePipeline(_flow(), _flow_vae(), encoder, tiny_newer.tokenizer(), d.ZImageTransformer2DModel())


def qwen_image(kind=d.QwenImagePipeline, **parts):
    text = _language(3584, 18944, 28, 28, 4, 152064, **_rope(16, 24, 24))
    vision = {"hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": 3584}
    words = tiny_newer.tokenizer()
    config = t.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **tiny_newer.image_token_ids(words))
    parts |= {"text_encoder": t.Qwen2_5_VLForConditionalGeneration(config), "tokenizer": words}
    return kind(_flow(), d.AutoencoderKLQwenImage(), transformer=d.QwenImageTransformer2DModel(), **parts)


def qwen_edit(kind=d.QwenImageEditPipeline):
    processor = stills_processor()(t.Qwen2VLImageProcessorPil(max_pixels=12_845_056), tiny_newer.tokenizer())
    return qwen_image(kind, processor=processor)


def qwen_edit_plus():
    return qwen_edit(d.QwenImageEditPlusPipeline)


def krea2():
    vision = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560}
    encoder = t.Qwen3VLModel(t.Qwen3VLConfig(text_config=_QWEN3_4B | _rope(24, 20, 20), vision_config=vision))
    return d.Krea2Pipeline(
        _flow(), d.AutoencoderKLQwenImage(), encoder, tiny_newer.tokenizer(), d.Krea2Transformer2DModel()
    )


def _wan_scheduler():
    with torch.device("cpu"):
        return d.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)


def wan(kind=d.WanPipeline, experts=1, **changes):
    """14B."""
    sizes = {"d_model": 4096, "d_ff": 10240, "d_kv": 64, "num_heads": 64, "num_layers": 24, "vocab_size": 256_384}
    parts = {name: d.WanTransformer3DModel(**changes) for name in ("transformer", "transformer_2")[:experts]}
    encoder, boundary = t.UMT5EncoderModel(t.UMT5Config(**sizes)), 0.875 if experts > 1 else None
    return kind(tiny.t5()[1], encoder, d.AutoencoderKLWan(), _wan_scheduler(), **parts, boundary_ratio=boundary)


def wan_experts():
    return wan(experts=2)


def wan_i2v():
    """2.2."""
    return wan(d.WanImageToVideoPipeline, experts=2, in_channels=36)


def save_hollow(name, folder):
    """Its configs alone."""
    with torch.device("meta"):
        pipeline = globals()[name]()
    pipeline.save_config(folder)
    tiny.name_the_stock_processor(folder)
    for part, each in pipeline.components.items():
        if isinstance(each, torch.nn.Module):
            (each.save_config if isinstance(each, d.ModelMixin) else each.config.save_pretrained)(folder / part)
            save_file({}, folder / part / "model.safetensors")
        elif hasattr(each, "save_pretrained") and part != "guider":
            each.save_pretrained(folder / part)
    return folder


def save(name, folder, device="cpu"):
    with torch.device(device):
        pipeline = {"sd": sd, "sdxl": sdxl}[name]()
    pipeline.to(torch.bfloat16).save_pretrained(folder)
    return folder
