"""How the time to read a clip grows with its length: python -m benchmarks.long_clips

It is all the decoding of a sweep: for the plan, for the cache, and for the judge.
"""

import tempfile
import time
from pathlib import Path

from tests.support import tiny
from tests.support.plans import plan_of, write_sweep
from tests.support.tiny_video import drifting, write_video
from trainable.data.example import View, pictures_of
from trainable.evaluation.references import references_of

KINDS = {"SDR": {}, "HDR": {"pixels": "yuv420p10le", "color_trc": 18, "color_primaries": 9}}
RATE = 30


def seconds_to_read(root, model, length, options):
    folder = Path(tempfile.mkdtemp(dir=root))
    write_video(folder / "a.mp4", drifting(0, RATE * length, side=192), rate=RATE, **options)
    path = write_sweep(root / "sweep.yaml", model, folder, data={"frames": 33, "validation": 0, "resolution": 64})
    start = time.process_time()
    data = plan_of(path).dataset
    for _ in pictures_of(map(View, data.training)):
        pass
    list(references_of(data).originals)
    return time.process_time() - start


def main(root):
    model = tiny.save("wan", root / "model")
    for kind, options in KINDS.items():
        first, short, long = (seconds_to_read(root, model, length, options) for length in (6, 6, 60))
        print(f"{kind}: 6 s take {short:.1f} s ({first:.1f} at first), and 60 s take {long / short:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
