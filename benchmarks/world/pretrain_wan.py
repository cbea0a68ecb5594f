"""Pretrains a very small Wan pipeline on characters that move: python -m benchmarks.world.pretrain_wan DIR

It takes some 75 minutes on one core that has bf16, and needs a C++ compiler. DIR keeps the autoencoder once that is
trained, so the same command carries on.
"""

import argparse
import math
from pathlib import Path
from random import Random

import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanPipeline

from benchmarks.world.captions import random_caption
from benchmarks.world.motions import MOTIONS, film
from benchmarks.world.scenes import Scene, random_scene
from benchmarks.world.wan_autoencoder import LATENT_SIDE, normalised_latents, train_autoencoder, untrained_autoencoder
from benchmarks.world.wan_denoiser import (
    SHIFT,
    train_denoiser,
    untrained_denoiser,
    untrained_tokenizer,
    word_by_word_encoder,
)

CLIPS, AUTOENCODER_STEPS, TYING_STEPS, DENOISER_STEPS = 100_000, 7000, 1000, 4000


def draw_clips(scenes: list[Scene], random: Random) -> torch.Tensor:
    """Clips as bytes, with channels and then frames first."""
    clips = np.stack([film(scene, random.choice(list(MOTIONS)), random) for scene in scenes])
    return torch.from_numpy(clips).permute(0, 4, 1, 2, 3)


def pipeline_around(vae: AutoencoderKLWan) -> WanPipeline:
    """The pipeline, with a denoiser that is yet to be trained."""
    tokenizer, denoiser = untrained_tokenizer(), untrained_denoiser()
    denoiser.register_to_config(sample_size=LATENT_SIDE)  # from which `init` takes its resolution
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SHIFT)
    return WanPipeline(tokenizer, word_by_word_encoder(tokenizer), vae, scheduler, denoiser)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder to save the pipeline in")
    parser.add_argument("--fraction", type=float, default=1, help="of the full data and steps, for a quick try")
    arguments = parser.parse_args()
    folder, fraction = arguments.output, arguments.fraction
    random = Random(0)
    scenes = [random_scene(random) for _ in range(math.ceil(fraction * CLIPS))]
    clips = draw_clips(scenes, random)
    captions = [random_caption(scene, random) for scene in scenes]

    if not (folder / "vae").exists():
        torch.manual_seed(0)
        vae = untrained_autoencoder()
        train_autoencoder(vae, clips, scenes, math.ceil(fraction * AUTOENCODER_STEPS), rate=3e-3)
        train_autoencoder(vae, clips, scenes, math.ceil(fraction * TYING_STEPS), rate=1.5e-3, tie=0.1)
        vae.save_pretrained(folder / "vae")
    vae = AutoencoderKLWan.from_pretrained(folder / "vae")
    latents = normalised_latents(vae, clips)
    torch.manual_seed(0)
    pipeline = pipeline_around(vae)
    train_denoiser(pipeline, latents, captions, math.ceil(fraction * DENOISER_STEPS))
    pipeline.save_pretrained(folder)


if __name__ == "__main__":
    main()
