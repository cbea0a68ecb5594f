"""The parts of a stock Stable Diffusion pipeline, untrained, and small enough to fine-tune on one core."""

from collections import Counter
from itertools import pairwise

from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from benchmarks.world.captions import vocabulary
from benchmarks.world.places import SIDE

MAX_TOKENS = 24
TEXT_WIDTH = 64
LATENT_CHANNELS = 4


def untrained_pipeline() -> StableDiffusionPipeline:
    tokenizer = _tokenizer()
    return StableDiffusionPipeline(
        vae=_autoencoder(),
        text_encoder=_text_encoder(tokenizer),
        tokenizer=tokenizer,
        unet=_denoiser(),
        scheduler=_scheduler(),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def _tokenizer() -> CLIPTokenizer:
    """One token for each of the world's words. Any other text is spelled out in bytes."""
    alphabet = sorted(ByteLevel.alphabet())
    merges = _byte_pair_merges(vocabulary())
    tokens = [*alphabet, *(byte + "</w>" for byte in alphabet), *map("".join, merges)]
    numbers = {token: i for i, token in enumerate(dict.fromkeys([*tokens, "<|startoftext|>", "<|endoftext|>"]))}
    return CLIPTokenizer(vocab=numbers, merges=merges, model_max_length=MAX_TOKENS)


def _byte_pair_merges(words: list[str]) -> list[tuple[str, str]]:
    """Join the commonest pair of pieces until every word is whole (Sennrich et al. 2016)."""
    spellings = [f" {'  '.join(word)}</w> " for word in words]
    merges = []
    while pairs := Counter(pair for spelling in spellings for pair in pairwise(spelling.split())):
        first, second = max(pairs, key=pairs.get)
        merges.append((first, second))
        spellings = [spelling.replace(f" {first}  {second} ", f" {first}{second} ") for spelling in spellings]
    return merges


def _text_encoder(tokenizer: CLIPTokenizer) -> CLIPTextModel:
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=TEXT_WIDTH,
        intermediate_size=2 * TEXT_WIDTH,
        projection_dim=TEXT_WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=MAX_TOKENS,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return CLIPTextModel(config)


def _autoencoder() -> AutoencoderKL:
    return AutoencoderKL(
        sample_size=SIDE,
        latent_channels=LATENT_CHANNELS,
        block_out_channels=(32, 48, 64),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        layers_per_block=1,
        norm_num_groups=4,
        mid_block_add_attention=False,
    )


def _denoiser() -> UNet2DConditionModel:
    """Shallow, since at this size a step's time goes on the number of operations more than on their size."""
    return UNet2DConditionModel(
        sample_size=SIDE // 4,
        in_channels=LATENT_CHANNELS,
        out_channels=LATENT_CHANNELS,
        block_out_channels=(64, 80),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        mid_block_type=None,
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=5,  # the number of heads, despite its name
        cross_attention_dim=TEXT_WIDTH,
        time_embedding_dim=128,
        use_linear_projection=True,
    )


def _scheduler() -> DDIMScheduler:
    """Sampling starts from pure noise and predicts velocity, so that a few steps are enough (Lin et al. 2024)."""
    return DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,  # unused with this spacing, but the pipeline warns of any other value
    )
