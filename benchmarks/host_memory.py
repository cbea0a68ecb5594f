"""The host's memory while a model of many shards is quantised: python -m benchmarks.host_memory

On the CPU the packed weights stay in the host too, where a card would take them.
"""

import multiprocessing
import tempfile
from pathlib import Path

import psutil
import torch

from tests.support import tiny
from trainable.models.layers import hollow_part
from trainable.models.loading import load_part, load_quantized_part
from trainable.models.source import read_model
from trainable.models.stored_layers import Storage, frozen_tensors, store

CPU, FP8, SHARD_MIB = torch.device("cpu"), Storage("fp8"), 100
WAN = {"num_attention_heads": 64, "ffn_dim": 4096, "num_layers": 24}
MISTRAL = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 32}


def save_a_larger(family, name, dtype, folder):
    """A tiny pipeline with one part of about 400 million weights, in the type that its real files have."""
    tiny.save(family, folder)
    small = hollow_part(read_model(str(folder)), name)
    if name == "transformer":
        part = type(small).from_config(small.config, **WAN)
    else:
        small.config.text_config.update(MISTRAL)
        part = type(small)(small.config)
    for file in (folder / name).iterdir():
        file.unlink()
    torch.nn.Module.to(part, dtype).save_pretrained(folder / name, max_shard_size=SHARD_MIB * 2**20)


def peak_while_loading(folder, name, is_streamed):
    """In MiB: how far the process grew at most, and the size of the loaded part."""
    source = read_model(str(folder))
    hollow_part(source, name)  # which imports its code
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = psutil.Process().memory_info().rss
    if is_streamed:
        part = load_quantized_part(source, name, torch.bfloat16, [], FP8, CPU)
    else:
        store(part := load_part(source, name, torch.bfloat16, []).requires_grad_(False), FP8, CPU)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return (peak - before) / 2**20, sum(getattr(*tensor).nbytes for tensor in frozen_tensors(part)) / 2**20


def main(root):
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_process:
        for family, name, dtype in (("wan", "transformer", torch.float32), ("flux2", "text_encoder", torch.bfloat16)):
            save_a_larger(family, name, dtype, folder := root / family)
            shards = len(list((folder / name).glob("*.safetensors")))
            streamed, size = fresh_process.apply(peak_while_loading, (folder, name, True))
            whole, _ = fresh_process.apply(peak_while_loading, (folder, name, False))
            print(
                f"{family}'s {name}, in {shards} shards of {SHARD_MIB} MiB, is {size:.0f} MiB in fp8. "
                f"Loading takes {streamed:.0f} MiB, and {whole:.0f} if it is read whole first.",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
