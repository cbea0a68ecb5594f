"""Pretrains the world's model as Stable Diffusion was: the text encoder, the autoencoder, and then the denoiser."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import torch
from diffusers import AutoencoderKL, StableDiffusionPipeline
from torch.nn.functional import cross_entropy, l1_loss, mse_loss

from benchmarks.world.captions import named_in, random_caption
from benchmarks.world.characters import KINDS
from benchmarks.world.descent import minimize
from benchmarks.world.networks import TEXT_WIDTH, untrained_pipeline
from benchmarks.world.places import PLACES
from benchmarks.world.scenes import photograph, random_scene

SHARDS, SHARD_SIZE = 400, 1000
TEXT_STEPS, AUTOENCODER_STEPS, DENOISER_STEPS = 300, 4900, 4800


def draw_shard(seed: str) -> tuple[np.ndarray, list[str]]:
    random = Random(seed)
    scenes = [random_scene(random) for _ in range(SHARD_SIZE)]
    return np.stack([photograph(scene) for scene in scenes]), [random_caption(scene, random) for scene in scenes]


def draw_dataset(shards: int, seed: int) -> tuple[torch.Tensor, list[str]]:
    """Pictures as bytes, channels first, and their captions."""
    with ProcessPoolExecutor() as pool:
        pictures, captions = zip(*pool.map(draw_shard, [f"{seed}/{shard}" for shard in range(shards)]), strict=True)
    return torch.from_numpy(np.concatenate(pictures)).permute(0, 3, 1, 2), [c for shard in captions for c in shard]


def random_rows(table: torch.Tensor, count: int) -> torch.Tensor:
    return torch.randint(len(table), (count,), device=table.device)


def to_signed(pictures: torch.Tensor) -> torch.Tensor:
    return pictures.contiguous() / 127.5 - 1


def train_text_encoder(pipeline: StableDiffusionPipeline, texts: list[str], steps: int) -> torch.Tensor:
    """Teach it to sum up the kind and the place in its last token, as CLIP does. Returns the texts' embeddings."""
    encoder, device = pipeline.text_encoder, pipeline.device
    tokens = pipeline.tokenizer(texts, padding="max_length", return_tensors="pt").input_ids.to(device)
    kinds, places = [None, *KINDS], [None, *PLACES]
    labels = torch.tensor([(kinds.index(k), places.index(p)) for k, p in map(named_in, texts)], device=device)
    head = torch.nn.Linear(TEXT_WIDTH, len(kinds) + len(places), device=device)

    def loss() -> torch.Tensor:
        rows = random_rows(tokens, 256)
        kind, place = head(encoder(tokens[rows]).pooler_output).split([len(kinds), len(places)], dim=1)
        return cross_entropy(kind, labels[rows, 0]) + cross_entropy(place, labels[rows, 1])

    minimize("text encoder", loss, torch.nn.ModuleList([encoder, head]), steps, rate=1e-3, graphed=False)
    with torch.no_grad():
        return encoder(tokens).last_hidden_state


def train_autoencoder(vae: AutoencoderKL, pictures: torch.Tensor, steps: int) -> torch.Tensor:
    """Returns the pictures' latents, scaled to unit variance."""

    def loss() -> torch.Tensor:
        batch = to_signed(pictures[random_rows(pictures, 96)])
        posterior = vae.encode(batch).latent_dist
        copy = vae.decode(posterior.sample()).sample
        # Enough KL that the decoder learns to forgive a latent that is a little off.
        return l1_loss(copy, batch) + 2 * mse_loss(copy, batch) + 2e-5 * posterior.kl().mean()

    minimize("autoencoder", loss, vae, steps, rate=3e-3)
    with torch.no_grad():
        latents = torch.cat([vae.encode(to_signed(batch)).latent_dist.sample() for batch in pictures.split(500)])
    vae.register_to_config(scaling_factor=round(1 / latents.std().item(), 4))
    return latents * vae.config.scaling_factor


def train_denoiser(
    pipeline: StableDiffusionPipeline,
    latents: torch.Tensor,
    embeddings: torch.Tensor,
    text_of: torch.Tensor,
    steps: int,
) -> None:
    """`text_of` gives each latent's row in `embeddings`."""
    unet, scheduler = pipeline.unet, pipeline.scheduler

    def loss() -> torch.Tensor:
        rows = random_rows(latents, 512)
        clean = latents[rows]
        noise = torch.randn_like(clean)
        timesteps = torch.randint_like(rows, scheduler.config.num_train_timesteps)
        velocity = unet(scheduler.add_noise(clean, noise, timesteps), timesteps, embeddings[text_of[rows]]).sample
        return mse_loss(velocity, scheduler.get_velocity(clean, noise, timesteps))

    minimize("denoiser", loss, unet, steps, rate=3e-3)


def pretrain(seed: int = 0, fraction: float = 1) -> StableDiffusionPipeline:
    def scaled(count: int) -> int:
        return max(1, round(fraction * count))

    pictures, captions = draw_dataset(scaled(SHARDS), seed)
    texts, text_of = np.unique(captions, return_inverse=True)
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pipeline = untrained_pipeline().to(device)

    embeddings = train_text_encoder(pipeline, texts.tolist(), scaled(TEXT_STEPS))
    latents = train_autoencoder(pipeline.vae, pictures.to(device), scaled(AUTOENCODER_STEPS))
    train_denoiser(pipeline, latents, embeddings, torch.tensor(text_of, device=device), scaled(DENOISER_STEPS))
    return pipeline


def save(pipeline: StableDiffusionPipeline, folder: Path) -> None:
    """Store at half the size what diffusers widens again on loading. Transformers would not widen the text encoder."""
    pipeline.vae.half()
    pipeline.unet.half()
    pipeline.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder to save the pipeline in")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fraction", type=float, default=1, help="of the full data and steps, for a quick try")
    arguments = parser.parse_args()
    save(pretrain(arguments.seed, arguments.fraction), arguments.output)


if __name__ == "__main__":
    main()
