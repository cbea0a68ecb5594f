"""Pretrains a very small Wan pipeline on characters that move: python -m benchmarks.world.pretrain_wan DIR

It is sized for an hour of one core. DIR keeps the autoencoder once that is trained, so the same command carries on.
"""

import argparse
import math
import string
from pathlib import Path
from random import Random

import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanPipeline, WanTransformer3DModel
from torch.nn.functional import l1_loss, mse_loss
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

from benchmarks.world.captions import random_caption, vocabulary
from benchmarks.world.descent import minimize
from benchmarks.world.motions import MOTIONS, film
from benchmarks.world.places import SIDE
from benchmarks.world.pretrain import random_rows, to_signed
from benchmarks.world.scenes import random_scene

CLIPS, AUTOENCODER_STEPS, DENOISER_STEPS = 30_000, 5000, 11_000
TEXT_WIDTH, SHIFT = 64, 3.0
TOKENS, PADDED_TOKENS = 18, 512  # that hold any caption here, and that the pipeline pads each to


def draw_clips(count: int, random: Random) -> tuple[torch.Tensor, list[str]]:
    """Clips as bytes, with channels and then frames first, and their captions."""
    scenes = [random_scene(random) for _ in range(count)]
    clips = np.stack([film(scene, random.choice(list(MOTIONS)), random) for scene in scenes])
    return torch.from_numpy(clips).permute(0, 4, 1, 2, 3), [random_caption(scene, random) for scene in scenes]


def untrained_pipeline() -> WanPipeline:
    """The text encoder stays as it is: random, it still gives each word a state of its own."""
    words = [(f"▁{word}", -1.0) for word in vocabulary()]
    letters = [(letter, -9.0) for letter in f"▁{string.ascii_letters}{string.digits}{string.punctuation}"]
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *words, *letters]
    text = UMT5Config(vocab_size=len(pieces), d_model=TEXT_WIDTH, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    vae = AutoencoderKLWan(
        base_dim=8, dim_mult=[1, 2, 4], num_res_blocks=1, temperal_downsample=[True, True], scale_factor_spatial=4
    )
    sizes = {"num_attention_heads": 4, "attention_head_dim": 32, "ffn_dim": 384, "num_layers": 4}
    denoiser = WanTransformer3DModel(text_dim=TEXT_WIDTH, freq_dim=64, rope_max_seq_len=32, **sizes)
    for block in denoiser.blocks:  # or a few words could never outweigh hundreds of padding tokens
        torch.nn.init.constant_(block.attn2.norm_q.weight, 2), torch.nn.init.constant_(block.attn2.norm_k.weight, 2)
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SHIFT)
    return WanPipeline(T5Tokenizer(vocab=pieces, extra_ids=0), UMT5EncoderModel(text).eval(), vae, scheduler, denoiser)


def train_autoencoder(vae: AutoencoderKLWan, clips: torch.Tensor, steps: int) -> None:
    def loss() -> torch.Tensor:
        batch = to_signed(clips[random_rows(clips, 6)])
        posterior = vae.encode(batch).latent_dist
        copy = vae.decode(posterior.sample()).sample
        divergence = (posterior.mean**2 + posterior.var - 1 - posterior.logvar).mean() / 2
        return l1_loss(copy, batch) + 2 * mse_loss(copy, batch) + 2e-3 * divergence

    minimize("autoencoder", loss, vae, steps, rate=4e-3, graphed=False)


@torch.no_grad()
def normalised_latents(vae: AutoencoderKLWan, clips: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each clip's mean and spread. The autoencoder's config is given the statistics that normalise them."""
    posteriors = [vae.encode(to_signed(batch)).latent_dist for batch in clips.split(50)]
    means, spreads = torch.cat([each.mean for each in posteriors]), torch.cat([each.std for each in posteriors])
    centre = means.mean((0, 2, 3, 4), keepdim=True)
    scale = ((means - centre) ** 2 + spreads**2).mean((0, 2, 3, 4), keepdim=True).sqrt()
    vae.register_to_config(latents_mean=centre.flatten().tolist(), latents_std=scale.flatten().tolist())
    return (means - centre) / scale, spreads / scale


def train_denoiser(pipeline: WanPipeline, clips: torch.Tensor, captions: list[str], steps: int) -> None:
    """On clips and on their first frames, which are photos.

    All of a caption's padding tokens are alike. So a few stand in for them, each counted as often as makes up the rest.
    """
    denoiser, (means, spreads) = pipeline.transformer, normalised_latents(pipeline.vae, clips)
    texts, text_of = np.unique(captions, return_inverse=True)
    with torch.no_grad():
        states, _ = pipeline.encode_prompt(texts.tolist(), None, False, max_sequence_length=TOKENS)
    is_padding = ~states.any(-1)
    counts = is_padding.sum(1, keepdim=True)
    biases, in_use = is_padding * ((counts + PADDED_TOKENS - TOKENS) / counts).log(), []
    hooks = [
        block.attn2.register_forward_pre_hook(lambda _, given: (*given[:2], in_use[0][:, None, None], None))
        for block in denoiser.blocks
    ]

    def loss() -> torch.Tensor:
        frames, count = (2, 40) if torch.rand(()) < 0.6 else (1, 72)
        rows = random_rows(means, count)
        clean = torch.normal(means[rows, :, :frames], spreads[rows, :, :frames])
        noise, levels = torch.randn_like(clean), torch.sigmoid(1.2 * torch.randn(count) + math.log(SHIFT))
        in_use[:] = [biases[text_of[rows]]]
        noisy = torch.lerp(clean, noise, levels.view(-1, 1, 1, 1, 1))
        return mse_loss(denoiser(noisy, 1000 * levels, states[text_of[rows]]).sample, noise - clean)

    minimize("denoiser", loss, denoiser, steps, rate=4e-3, graphed=False)
    for hook in hooks:
        hook.remove()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder to save the pipeline in")
    parser.add_argument("--fraction", type=float, default=1, help="of the full data and steps, for a quick try")
    arguments = parser.parse_args()
    folder, fraction = arguments.output, arguments.fraction
    torch.manual_seed(0)
    clips, captions = draw_clips(math.ceil(fraction * CLIPS), Random(0))
    pipeline = untrained_pipeline()
    if (folder / "vae").exists():
        pipeline.register_modules(vae=AutoencoderKLWan.from_pretrained(folder / "vae"))
    else:
        train_autoencoder(pipeline.vae, clips, math.ceil(fraction * AUTOENCODER_STEPS))
        pipeline.vae.save_pretrained(folder / "vae")
    train_denoiser(pipeline, clips, captions, math.ceil(fraction * DENOISER_STEPS))
    pipeline.transformer.register_to_config(sample_size=SIDE // 4)  # from which `init` takes its resolution
    pipeline.save_pretrained(folder)


if __name__ == "__main__":
    main()
