"""Peak memory of encoding and training at 2,000 and 20,000 small images: python -m benchmarks.cache_memory"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import tiny
from tests.support.plans import write_sweep


def main(root):
    model = tiny.save("sd", root / "model")
    for count in (2_000, 20_000):
        images = tiny.pictures(root / str(count), count, (32, 32))
        path = write_sweep(
            root / f"{count}.yaml",
            model,
            images,
            data={"resolution": 32},
            search={"max_images": 256, "min_images": 128},
            train={"batch_size": 8},
        )
        process = subprocess.Popen(
            [sys.executable, "-m", "search", "train", path, "--results", root / f"results-{count}"],
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        cached = sum(file.stat().st_size for file in (root / f"results-{count}" / "cache").rglob("*.safetensors"))
        print(
            f"{count:>6,} images: peak {usage.ru_maxrss / 1024:.0f} MiB, with {cached / 2**20:.0f} MiB in the cache",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
