"""A very small Wan transformer, and a text encoder that makes it cheap to pretrain."""

import math
import string

import torch
from diffusers import WanPipeline, WanTransformer3DModel
from diffusers.models.transformers.transformer_wan import WanAttention, WanAttnProcessor
from torch.nn.functional import mse_loss
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

from benchmarks.world.captions import vocabulary
from benchmarks.world.descent import minimize
from benchmarks.world.pretrain import random_rows

TEXT_WIDTH, SHIFT = 64, 3.0
PADDED_TOKENS = 512  # what the stock pipeline pads each prompt to, with zeros that it doesn't mask
PHOTOS_A_BATCH, CLIPS_A_BATCH = 384, 256


def untrained_tokenizer() -> T5Tokenizer:
    """One token for each of the world's words. Any other text is spelled out."""
    words = [(f"▁{word}", -1.0) for word in vocabulary()]
    letters = [(letter, -9.0) for letter in f"▁{string.ascii_letters}{string.digits}{string.punctuation}"]
    return T5Tokenizer(vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *words, *letters], extra_ids=0)


def word_by_word_encoder(tokenizer: T5Tokenizer) -> UMT5EncoderModel:
    """A text encoder that gives each token a random state of its own, whatever its neighbours. It isn't trained."""
    config = UMT5Config(vocab_size=len(tokenizer), d_model=TEXT_WIDTH, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    encoder = UMT5EncoderModel(config).eval()
    torch.nn.init.zeros_(encoder.encoder.block[0].layer[0].SelfAttention.o.weight)
    return encoder


def untrained_denoiser() -> WanTransformer3DModel:
    sizes = {"num_attention_heads": 4, "attention_head_dim": 48, "ffn_dim": 768, "num_layers": 4}
    denoiser = WanTransformer3DModel(text_dim=TEXT_WIDTH, freq_dim=64, rope_max_seq_len=32, **sizes)
    for block in denoiser.blocks:  # or a few words could never outweigh hundreds of padding tokens
        torch.nn.init.constant_(block.attn2.norm_q.weight, 2)
        torch.nn.init.constant_(block.attn2.norm_k.weight, 2)
    return denoiser


def train_denoiser(pipeline: WanPipeline, latents: torch.Tensor, captions: list[str], steps: int) -> None:
    """Train it on clips, and on their first frames, which are photos."""
    denoiser, attention = pipeline.transformer, _AttentionToAllTokens()
    states, counts = _tokens_in(captions, pipeline)
    for block in denoiser.blocks:
        block.attn2.set_processor(attention)
        block.compile(dynamic=False)

    def loss() -> torch.Tensor:
        frames, count = (2, CLIPS_A_BATCH) if torch.rand(()) < 0.6 else (1, PHOTOS_A_BATCH)
        rows = random_rows(latents, count)
        clean = latents[rows, :, :frames]
        noise, levels = torch.randn_like(clean), torch.sigmoid(1.2 * torch.randn(count) + math.log(SHIFT))
        noisy = torch.lerp(clean, noise, levels.view(-1, 1, 1, 1, 1))
        attention.counts = counts[rows]
        return mse_loss(denoiser(noisy, 1000 * levels, states[None]).sample, noise - clean)

    minimize("denoiser", loss, denoiser, steps, rate=3e-3, graphed=False)


@torch.no_grad()
def _tokens_in(captions: list[str], pipeline: WanPipeline) -> tuple[torch.Tensor, torch.Tensor]:
    """The state of each token that any caption has, and how often each caption has it. The first is the padding."""
    rows = pipeline.tokenizer(captions, padding=True, return_tensors="pt").input_ids
    tokens, numbers = rows.unique(return_inverse=True)
    counts = torch.zeros(len(captions), len(tokens)).scatter_add(1, numbers, torch.ones(numbers.shape))
    counts[:, 0] += PADDED_TOKENS - rows.shape[1]
    states = pipeline.text_encoder(tokens[None]).last_hidden_state[0]
    states[0] = 0
    return states, counts


class _AttentionToAllTokens(WanAttnProcessor):
    """Cross-attention as the stock pipeline has it, with keys and values made once for the whole batch.

    Every example attends to all tokens, each weighted by how often its own caption has it.
    """

    counts: torch.Tensor

    def __call__(
        self, attention: WanAttention, patches: torch.Tensor, states: torch.Tensor, *_unused: None
    ) -> torch.Tensor:
        bias = self.counts.log().repeat_interleave(patches.shape[1], dim=0)
        return super().__call__(attention, patches.flatten(0, 1)[None], states, bias[None, None]).view_as(patches)
