"""Stand-ins for the face models, with the inputs and outputs of YuNet and SFace, and the pictures that they see.

A face is a square of tiles with a magenta nose in its middle. The tiles' colours say whose it is.
"""

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import avg_pool2d

SIDE, FACE, CELL = 160, 64, 8  # a cell of the picture is one of the detector's, at a stride of 32
STRIDES = (8, 16, 32)
LANDMARKS = torch.tensor([38.3, 51.7, 73.5, 51.5, 56.0, 71.7, 41.5, 92.4, 70.7, 92.2])  # of an aligned face


class Detector(torch.nn.Module):
    def forward(self, picture):
        blue, green, red = picture[:, :1], picture[:, 1:2], picture[:, 2:]
        outputs = {}
        for stride in STRIDES:
            magenta = avg_pool2d((red + blue) / 510 - green / 255, stride).relu().reshape(1, -1, 1)
            outputs[f"cls_{stride}"] = magenta * (1.0 if stride == 32 else 0.01)
            outputs[f"obj_{stride}"] = magenta * 0.999
            outputs[f"bbox_{stride}"] = magenta * 1e-9 + torch.tensor([0.5, 0.5, *[float(np.log(FACE / CELL))] * 2])
            outputs[f"kps_{stride}"] = magenta * 1e-9 + (LANDMARKS / 112 - 0.5) * FACE / CELL + 0.5
        return tuple(outputs.values())


class Embedder(torch.nn.Module):
    def forward(self, face):
        return (avg_pool2d(face, 28) - 127.5).flatten(1)


def face_models(folder):
    folder.mkdir()
    names = [f"{output}_{stride}" for stride in STRIDES for output in ("cls", "obj", "bbox", "kps")]
    options = {"dynamo": False, "opset_version": 13}
    torch.onnx.export(Detector(), (torch.zeros(1, 3, 640, 640),), folder / "yunet.onnx", output_names=names, **options)
    torch.onnx.export(Embedder(), (torch.zeros(1, 3, 112, 112),), folder / "embedder.onnx", **options)
    return folder


def portrait(*people, seed=0, nose=(255, 0, 255)):
    """Up to two people, each a number, against a grey wall. The seed moves them and changes the light a little."""
    random = np.random.default_rng(seed)
    picture = Image.fromarray(random.integers(60, 200, (5, 5), np.uint8)).resize((SIDE, SIDE)).convert("RGB")
    for place, person in enumerate(people):
        tiles = np.random.default_rng(1000 + person).integers(60, 196, (4, 4, 3)) + random.integers(-15, 16, (4, 4, 3))
        face = Image.fromarray(tiles.astype(np.uint8)).resize((FACE, FACE), Image.Resampling.NEAREST)
        face.paste(nose, (28, 28, 36, 36))
        picture.paste(face, (4 + 80 * place + CELL * int(random.integers(2)), 4 + CELL * int(random.integers(11))))
    return picture
