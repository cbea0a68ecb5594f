"""Tiny stock pipelines of Wan, and video files as cameras and editors write them."""

import string
from fractions import Fraction

import av
import diffusers as d
import numpy as np
import torch
import transformers as t


def wan(kind=d.WanPipeline, channels=16, experts=1, sees=False):
    """With 48 channels it is the 5B model, whose VAE takes patches."""
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase)]
    text = t.UMT5Config(vocab_size=len(pieces), d_model=8, d_kv=8, d_ff=8, num_layers=1, num_heads=1)
    is_5b, latents = channels == 48, 48 if channels == 48 else 16
    sizes = {"base_dim": 4, "dim_mult": [1, 1, 1], "num_res_blocks": 1, "temperal_downsample": [True, True]}
    sizes |= {"latents_mean": torch.randn(latents).tolist(), "latents_std": (0.5 + torch.rand(latents)).tolist()}
    if is_5b:
        sizes |= {"patch_size": 2, "in_channels": 12, "out_channels": 12}
    vae = d.AutoencoderKLWan(z_dim=latents, scale_factor_spatial=8 if is_5b else 4, **sizes)
    shape = {"num_attention_heads": 2, "attention_head_dim": 16, "ffn_dim": 32, "num_layers": 2, "rope_max_seq_len": 16}
    shape |= {"image_dim": 8, "added_kv_proj_dim": 32} if sees else {}
    parts = {
        name: d.WanTransformer3DModel(in_channels=channels, out_channels=latents, text_dim=8, freq_dim=8, **shape)
        for name in ("transformer", "transformer_2")[:experts]
    }
    if sees:
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
        parts["image_encoder"] = t.CLIPVisionModelWithProjection(
            t.CLIPVisionConfig(image_size=8, patch_size=4, **vision)
        )
        parts["image_processor"] = t.CLIPImageProcessorPil(size=8, crop_size=8)
    scheduler = d.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    settings = {"boundary_ratio": 0.875 if experts > 1 else None, "expand_timesteps": is_5b}
    tokenizer = t.T5Tokenizer(vocab=pieces, extra_ids=0)
    return kind(tokenizer, t.UMT5EncoderModel(text), vae, scheduler, **parts, **settings)


PIPELINES = {
    "wan": wan,
    "wan-experts": lambda: wan(experts=2),
    "wan-5b": lambda: wan(channels=48),
    "wan_i2v": lambda: wan(d.WanImageToVideoPipeline, 36, sees=True),
    "wan_i2v-experts": lambda: wan(d.WanImageToVideoPipeline, 36, experts=2),
    "wan_i2v-5b": lambda: wan(d.WanImageToVideoPipeline, 48),
}


def write_video(path, frames, rate=16, times=None, codec="libx264", pixels="yuv420p", sound=False, **stream_settings):
    """`times` gives each frame's start in milliseconds, for a varying rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate, {"crf": "8"})
        (stream.height, stream.width), stream.pix_fmt = np.shape(frames[0])[:2], pixels
        if times:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if degrees := stream_settings.pop("rotation", 0):
            stream.set_display_rotation(degrees)
        for name, value in stream_settings.items():
            setattr(stream.codec_context, name, value)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for number, values in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.asarray(values), "rgb24")
            if times:
                frame.pts, frame.time_base = times[number], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:  # which goes on for longer than the pictures
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * 3), np.float32), "fltp", "mono")
            silence.sample_rate = 8000
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def drifting(seed, count=5, step=(1, 0), side=32):
    """Frames of blotches that drift right and down by so many pixels each."""
    blotches = (
        np.random.default_rng(seed).integers(0, 256, (side // 4, side // 4, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    )
    return [np.roll(blotches, (number * step[1], number * step[0]), (0, 1)) for number in range(count)]


def clips(folder, count=4, frames=5, rate=16):
    for number in range(count):
        write_video(folder / f"clip-{number}.mp4", drifting(number, frames), rate)
    return folder
