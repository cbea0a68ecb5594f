"""A very small Wan autoencoder, trained so that a very small denoiser can learn its latents."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from torch.nn.functional import cross_entropy

from benchmarks.world.descent import in_half_precision, minimize
from benchmarks.world.motions import FRAMES
from benchmarks.world.places import SIDE
from benchmarks.world.pretrain import random_rows, to_signed
from benchmarks.world.scenes import Scene

LATENT_CHANNELS, LATENT_SIDE = 16, SIDE // 8


def untrained_autoencoder() -> AutoencoderKLWan:
    """Wan 2.1's channels and compression. The first halving only reshapes pixels, as in 2.2, and costs nothing."""
    vae = AutoencoderKLWan(
        base_dim=24,
        decoder_base_dim=48,
        z_dim=LATENT_CHANNELS,
        dim_mult=[1, 2, 2],
        num_res_blocks=1,
        temperal_downsample=[True, True],
        patch_size=2,
        in_channels=12,
        out_channels=12,
    )
    with torch.no_grad():  # time is at first resampled by dropping or repeating frames, so that photos teach them all
        for name, weight in vae.named_parameters():
            if name.endswith("time_conv.weight"):
                outputs, inputs = weight.shape[:2]
                weight.mul_(0.3)[:, :, -1, 0, 0] += torch.eye(inputs).repeat(outputs // inputs, 1)
    return vae


def train_autoencoder(
    vae: AutoencoderKLWan, clips: torch.Tensor, scenes: list[Scene], steps: int, rate: float, tie: float = 0
) -> None:
    """Teach it to copy clips through noisy latents, from which a linear map must also tell each scene's traits.

    The noise makes the decoder forgive a latent that is a little off, and the traits put like scenes near each other.
    `tie` weighs how far a clip's later latent lies from its first. Unless they are alike, a model this small carries
    nothing that it learns from photos over to later frames.
    """
    traits = _traits_of(scenes)
    choices = (traits.amax(0) + 1).tolist()
    head = torch.nn.Linear(LATENT_CHANNELS * LATENT_SIDE**2, sum(choices))

    def loss_on(count: int, frames: int) -> torch.Tensor:
        rows = random_rows(clips, count)
        batch = to_signed(clips[rows, :, :frames])
        latents = vae.encode(batch).latent_dist.mean.float()
        spread = latents.std((0, 2, 3, 4), keepdim=True)
        noisy = latents + 0.6 * torch.rand(count, 1, 1, 1, 1) * spread * torch.randn_like(latents)
        error = vae.decode(noisy).sample.float() - batch
        edges = error.diff(dim=-1).square().mean() + error.diff(dim=-2).square().mean()
        guesses = head((noisy / spread).transpose(1, 2).flatten(2)).mean(1).split(choices, dim=1)
        mistakes = sum(cross_entropy(guess, trait) for guess, trait in zip(guesses, traits[rows].T, strict=True))
        apart = ((latents[:, :, -1:] - latents[:, :, :1]) / spread).square().mean()
        return error.abs().mean() / 2 + 2 * error.square().mean() + 2 * edges + 4e-3 * mistakes + tie * apart

    def loss() -> torch.Tensor:
        return loss_on(24, frames=1) + loss_on(8, FRAMES)  # a photo teaches nearly as much, at a fifth of the cost

    with _frame_by_frame(vae):
        minimize("autoencoder", loss, torch.nn.ModuleList([vae, head]), steps, rate, graphed=False)
    with torch.no_grad():  # the posterior was never trained, and in the released models it is all but a point
        vae.quant_conv.weight[LATENT_CHANNELS:] = 0
        vae.quant_conv.bias[LATENT_CHANNELS:] = -20


@torch.no_grad()
def normalised_latents(vae: AutoencoderKLWan, clips: torch.Tensor) -> torch.Tensor:
    """Each clip's latents. The autoencoder's config is given the statistics that normalise them."""
    with _frame_by_frame(vae), in_half_precision(clips.device):
        latents = torch.cat([vae.encode(to_signed(batch)).latent_dist.mean.float() for batch in clips.split(50)])
    spread, centre = torch.std_mean(latents, (0, 2, 3, 4), keepdim=True)
    vae.register_to_config(latents_mean=centre.flatten().tolist(), latents_std=spread.flatten().tolist())
    return (latents - centre) / spread


def _traits_of(scenes: list[Scene]) -> torch.Tensor:
    """A row for each scene, with each of its traits as a number."""
    rows = [(scene.kind, *vars(scene.identity).values(), scene.size, scene.place) for scene in scenes]
    return torch.from_numpy(np.stack([np.unique(trait, return_inverse=True)[1] for trait in np.array(rows).T], axis=1))


class _FrameConvolution(torch.nn.Conv2d):
    """A causal 3×3×3 convolution whose weights for the two earlier frames are zero, at a third of the cost."""

    def forward(self, clips: torch.Tensor, _earlier_frames: torch.Tensor | None = None) -> torch.Tensor:
        frames = clips.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        return super().forward(frames).unflatten(0, (len(clips), -1)).transpose(1, 2)


@contextmanager
def _frame_by_frame(vae: AutoencoderKLWan) -> Iterator[None]:
    """Let frames meet only where time is resampled. What is learned meanwhile goes back into the stock layers."""
    stock = {name: layer for name, layer in vae.named_modules() if getattr(layer, "kernel_size", None) == (3, 3, 3)}
    for name, layer in stock.items():
        cheap = _FrameConvolution(layer.in_channels, layer.out_channels, 3, padding=1)
        cheap.load_state_dict({"weight": layer.weight[:, :, -1], "bias": layer.bias})
        vae.set_submodule(name, cheap)
    yield
    for name, layer in stock.items():
        cheap = vae.get_submodule(name)
        weight = torch.nn.functional.pad(cheap.weight[:, :, None], (0, 0, 0, 0, 2, 0))
        layer.load_state_dict({"weight": weight, "bias": cheap.bias})
        vae.set_submodule(name, layer)
