"""Writing samples, weights and losses where and as each trainer does. It imports no torch, so a script starts soon."""

import json
import sqlite3
import struct
import time
from contextlib import closing
from pathlib import Path

from safetensors.numpy import save_file


class Layout:
    """One run's folder. `clock` gives the time that goes into the names."""

    loss_tag = "loss/current"

    def __init__(self, folder, name="lora", clock=time.time):
        self.folder, self.name, self.clock = Path(folder), name, clock
        self.events = None

    def draw(self, step, pictures):
        paths = [self.sample_path(step, number) for number in range(len(pictures))]
        for path, picture in zip(paths, pictures, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, quality=95, subsampling=0)
        return paths

    def save(self, step, tensors, is_final=False):
        path = self.weights_path(step, is_final)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, path, self.metadata(step))
        return path

    def metadata(self, step):
        return {}

    def log(self, step, loss):
        """Appends one of TensorBoard's events, whose checksums no reader of ours looks at."""
        if self.events is None:
            started = self.stamp("%Y%m%d%H%M%S")
            self.events = self.folder / "logs" / started / f"events.out.tfevents.{int(self.clock())}.host"
            self.events.parent.mkdir(parents=True, exist_ok=True)
        value = _field(1, self.loss_tag.encode()) + b"\x15" + struct.pack("<f", loss)
        event = b"\x10" + _varint(step) + _field(5, _field(1, value))
        with self.events.open("ab") as file:
            file.write(struct.pack("<QI", len(event), 0) + event + bytes(4))

    def stamp(self, pattern):
        return time.strftime(pattern, time.localtime(self.clock()))


class Kohya(Layout):
    """sd-scripts and musubi-tuner, saving every so many steps."""

    def sample_path(self, step, number):
        at = f"{step:06}" if step else "e000000"
        return self.folder / "sample" / f"{self.name}_{at}_{number:02}_{self.stamp('%Y%m%d%H%M%S')}_{number + 1}.png"

    def weights_path(self, step, is_final):
        return self.folder / (f"{self.name}.safetensors" if is_final else f"{self.name}-step{step:08}.safetensors")

    def metadata(self, step):
        return {"ss_steps": str(step), "ss_epoch": str(step // 10 or 1)}


class KohyaByEpochs(Kohya):
    """The same, saving every so many epochs of ten steps."""

    def sample_path(self, step, number):
        return self.folder / "sample" / f"{self.name}_e{step // 10:06}_{number:02}_{self.stamp('%Y%m%d%H%M%S')}.png"

    def weights_path(self, step, is_final):
        return self.folder / (f"{self.name}.safetensors" if is_final else f"{self.name}-{step // 10:06}.safetensors")


class AiToolkit(Layout):
    def sample_path(self, step, number):
        return self.folder / "samples" / f"{int(self.clock() * 1000)}__{step:09}_{number}.jpg"

    def weights_path(self, step, is_final):
        return self.folder / (f"{self.name}.safetensors" if is_final else f"{self.name}_{step:09}.safetensors")

    def metadata(self, step):
        return {"training_info": json.dumps({"step": step, "epoch": step // 10})}

    def log(self, step, loss):
        self.folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.folder / "loss_log.db")) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS metrics (step, key, value_real, value_text)")
            database.execute("INSERT INTO metrics VALUES (?, 'loss/loss', ?, NULL)", (step, loss))


class OneTrainer(Layout):
    """Its workspace. The final model goes elsewhere."""

    loss_tag = "loss/train_step"

    def sample_path(self, step, number):
        name = f"{self.stamp('%Y-%m-%d_%H-%M-%S')}-training-sample-{step}-{step // 10}-{step % 10}.jpg"
        return self.folder / "samples" / f"{number} - a prompt" / name

    def weights_path(self, step, is_final):
        name = f"{self.stamp('%Y-%m-%d_%H-%M-%S')}-save-{step}-{step // 10}-{step % 10}.safetensors"
        return self.folder / "save" / name


LAYOUTS = {"kohya": Kohya, "kohya-epochs": KohyaByEpochs, "ai-toolkit": AiToolkit, "onetrainer": OneTrainer}


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
