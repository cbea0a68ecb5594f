"""LoRA training as a competent user writes it with diffusers and peft. It encodes images and prompts at every step."""

import itertools

import diffusers
import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from PIL import Image


def plain_steps(model, paths, prompt, size, batch_size, rank, device, dtype):
    """Yields once after loading, and then after each step."""
    pipe = diffusers.DiffusionPipeline.from_pretrained(model, dtype=dtype).to(device)
    scheduler, is_xl = diffusers.DDPMScheduler.from_config(pipe.scheduler.config), hasattr(pipe, "text_encoder_2")
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.requires_grad_(False)
    inject_adapter_in_model(
        LoraConfig(r=rank, lora_alpha=rank, target_modules=["to_q", "to_k", "to_v", "to_out.0"]), pipe.unet
    )
    weights = [weight for weight in pipe.unet.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data = weight.data.float()
    optimizer, files = torch.optim.AdamW(weights, 1e-4), itertools.cycle(paths)
    while True:
        yield
        images = np.stack([Image.open(next(files)).convert("RGB").resize((size, size)) for _ in range(batch_size)])
        clean, given = (torch.from_numpy(images).to(device).permute(0, 3, 1, 2).contiguous() / 127.5 - 1).to(dtype), {}
        if hasattr(pipe, "vae"):
            with torch.no_grad():
                clean = pipe.vae.encode(clean).latent_dist.sample() * pipe.vae.config.scaling_factor
                text = pipe.encode_prompt(
                    [prompt] * batch_size, device=device, num_images_per_prompt=1, do_classifier_free_guidance=False
                )
            given = {"encoder_hidden_states": text[0]}
            if is_xl:
                time_ids = torch.tensor([[size, size, 0, 0, size, size]] * batch_size, device=device)
                given["added_cond_kwargs"] = {"text_embeds": text[2], "time_ids": time_ids}
        noise, timesteps = torch.randn_like(clean), torch.randint(1000, (batch_size,), device=device)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            prediction = pipe.unet(scheduler.add_noise(clean, noise, timesteps), timesteps, **given).sample
        loss = torch.nn.functional.mse_loss(prediction.float(), noise.float())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # for the progress bar
