"""Tiny stock pipelines of the families whose text encoder is a language model."""

from importlib.util import find_spec

import diffusers as d
import torch
import transformers as t
from tokenizers.pre_tokenizers import ByteLevel

from trainable.models.loading import stills_processor

_SPECIAL = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
_TEMPLATE = (
    "{% for each in messages %}<|im_start|>{{ each.role }} "
    "{{ each.content if each.content is string else each.content[0].text }}<|im_end|>{% endfor %}"
    "{% if enable_thinking %}think{% endif %}"
)
_HEADS = {"attention_head_dim": 16, "num_attention_heads": 2}


def tokenizer():
    vocabulary = {symbol: number for number, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    made = t.Qwen2Tokenizer(vocab=vocabulary, merges=[], chat_template=_TEMPLATE)
    made.add_tokens([*_SPECIAL, "[IMG]", "assistant"], special_tokens=True)  # as Krea's template counts on
    return made


def _language(layers, **changes):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    return sizes | {"vocab_size": 270, "num_hidden_layers": layers, "initializer_range": 0.3} | changes


def _flow(**settings):
    return d.FlowMatchEulerDiscreteScheduler(**{"use_dynamic_shifting": True} | settings)


def _flux2_parts(**changes):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = d.AutoencoderKLFlux2(block_out_channels=[8, 8], norm_num_groups=4, **blocks)
    vae.bn.running_mean.normal_(0, 0.3), vae.bn.running_var.uniform_(0.5, 2)  # 0 and 1 would hide a mistake
    sizes = {"num_layers": 1, "num_single_layers": 1, "joint_attention_dim": 24, "axes_dims_rope": [4] * 4}
    return {"scheduler": _flow(), "vae": vae, "transformer": d.Flux2Transformer2DModel(**_HEADS, **sizes, **changes)}


def flux2():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = t.Mistral3Config(
        vision_config=vision | {"model_type": "pixtral"}, text_config=_language(31, head_dim=8, model_type="mistral")
    )
    processor = tokenizer()  # which gives text the same ids
    if find_spec("torchvision"):
        processor = t.PixtralProcessor(t.PixtralImageProcessor(), processor, chat_template=_TEMPLATE)
    return d.Flux2Pipeline(
        text_encoder=t.Mistral3ForConditionalGeneration(config), tokenizer=processor, **_flux2_parts()
    )


def flux2_klein(**settings):
    encoder = t.Qwen3ForCausalLM(t.Qwen3Config(**_language(28, head_dim=8)))
    parts = _flux2_parts(guidance_embeds=False)
    return d.Flux2KleinPipeline(text_encoder=encoder, tokenizer=tokenizer(), **parts, **settings)


def z_image(vae):
    sizes = {"dim": 32, "n_layers": 2, "n_refiner_layers": 1, "n_heads": 2, "n_kv_heads": 2, "axes_dims": [4, 6, 6]}
    denoiser = d.ZImageTransformer2DModel(cap_feat_dim=8, **sizes)
    torch.nn.init.normal_(denoiser.x_pad_token), torch.nn.init.normal_(denoiser.cap_pad_token)
    encoder = t.Qwen3Model(t.Qwen3Config(**_language(3, head_dim=8)))
    return d.ZImagePipeline(_flow(use_dynamic_shifting=False, shift=6), vae, encoder, tokenizer(), denoiser)


def _qwen_vae():
    return d.AutoencoderKLQwenImage(base_dim=4, dim_mult=[1, 1], num_res_blocks=1, temperal_downsample=[False])


def image_token_ids(words):
    names = ("vision_start_token_id", "vision_end_token_id", "image_token_id")
    return dict(zip(names, words.convert_tokens_to_ids(_SPECIAL[2:]), strict=True))


_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 8}


def qwen_image(kind=d.QwenImagePipeline, **changes):
    words = tokenizer()
    config = t.Qwen2_5_VLConfig(text_config=_language(2, **_ROPE), vision_config=_VISION, **image_token_ids(words))
    denoiser = d.QwenImageTransformer2DModel(
        num_layers=2, joint_attention_dim=8, axes_dims_rope=[4, 6, 6], **_HEADS, **changes
    )
    parts = {"text_encoder": t.Qwen2_5_VLForConditionalGeneration(config), "tokenizer": words, "transformer": denoiser}
    if kind is not d.QwenImagePipeline:
        parts["processor"] = stills_processor()(t.Qwen2VLImageProcessorPil(max_pixels=56**2), words)
    return kind(_flow(shift_terminal=0.02), _qwen_vae(), **parts)


def flux3_klein(is_distilled=False):
    words, sizes = tokenizer(), {"num_layers": 1, "num_single_layers": 1, "joint_attention_dim": 64}
    pipeline = d.Flux3DistilledModularPipeline() if is_distilled else d.Flux3ModularPipeline()
    pipeline.update_components(
        transformer=d.Flux3Transformer2DModel(axes_dims_rope=[4] * 4, flow_map=is_distilled, **_HEADS, **sizes),
        text_encoder=t.Qwen3VLForConditionalGeneration(_qwen3_vl(words, layers=32)),
        tokenizer=words,
        vae=_flux2_parts()["vae"],
    )
    return pipeline


def _qwen3_vl(words, layers=4):
    vision = _VISION | {"deepstack_visual_indexes": []}
    return t.Qwen3VLConfig(
        text_config=_language(layers, head_dim=8, **_ROPE), vision_config=vision, **image_token_ids(words)
    )


def qwen_image21():
    words = tokenizer()
    sizes = {"base_dim": 4, "decoder_base_dim": 4, "dim_mult": [1, 1], "num_res_blocks": 1}
    vae = d.AutoencoderKLQwenImage21(temperal_downsample=[False], scale_factor_spatial=2, **sizes)
    denoiser = d.QwenImage21Transformer2DModel(num_layers=2, context_in_dim=8, axes_dims_rope=[4, 6, 6], **_HEADS)
    processor = stills_processor()(t.Qwen2VLImageProcessorPil(), words, _TEMPLATE)
    return d.QwenImage21Pipeline(_flow(), vae, t.Qwen3VLForConditionalGeneration(_qwen3_vl(words)), processor, denoiser)


def anima(t5_tokenizer):
    sizes = {"num_layers": 2, "text_embed_dim": 8, "adaln_lora_dim": 4, "max_size": (1, 32, 32)}
    widths = {"source_dim": 8, "target_dim": 8, "model_dim": 8, "num_attention_heads": 1}
    pipeline = d.AnimaModularPipeline()
    pipeline.update_components(
        transformer=d.CosmosTransformer3DModel(extra_pos_embed_type=None, **_HEADS, **sizes),
        text_conditioner=d.AnimaTextConditioner(num_layers=1, target_vocab_size=32, **widths),
        text_encoder=t.Qwen3Model(t.Qwen3Config(**_language(2, head_dim=8))),
        tokenizer=tokenizer(),
        t5_tokenizer=t5_tokenizer,
        vae=_qwen_vae(),
        scheduler=_flow(use_dynamic_shifting=False, shift=3),
    )
    return pipeline


def krea2():
    words = tokenizer()
    config = _qwen3_vl(words)
    text = {"hidden_dim": 8, "num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 8}
    sizes = {"num_layers": 2, "num_key_value_heads": 1, "intermediate_size": 32, "axes_dims_rope": [4, 6, 6]}
    sizes |= {"num_text_layers": 2, "num_layerwise_text_blocks": 1, "num_refiner_text_blocks": 1}
    denoiser = d.Krea2Transformer2DModel(**_HEADS, **sizes, **{f"text_{name}": each for name, each in text.items()})
    for name, weight in denoiser.named_parameters():
        if "scale_shift" in name:  # which start at zero
            torch.nn.init.normal_(weight, std=0.3)
    return d.Krea2Pipeline(_flow(), _qwen_vae(), t.Qwen3VLModel(config), words, denoiser, (1, 3))
