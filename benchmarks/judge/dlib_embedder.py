"""Makes a `face_model` folder whose embedder is dlib's ResNet, for a machine that can't fetch SFace.

python -m benchmarks.judge.dlib_embedder FOLDER WEIGHTS FACES

FOLDER already holds YuNet. WEIGHTS is dlib_face_recognition_resnet_model_v1.dat, which is in the public domain. FACES
is a folder of photos of people who are in no test: their mean embedding is taken off, so that strangers have a cosine
near 0, as with SFace.
"""

import argparse
import io
import math
import re
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, conv2d, interpolate, max_pool2d, pad, relu

from trainable.data.images import open_image
from trainable.evaluation.faces import FaceReader

# The channels of each residual block, and its stride.
BLOCKS = [(32, 1)] * 3 + [(64, 2)] + [(64, 1)] * 3 + [(128, 2), (128, 1), (128, 1)]
BLOCKS += [(256, 2), (256, 1), (256, 1), (256, 2)]
MEAN_COLOUR = torch.tensor([122.782, 117.001, 104.298]).view(3, 1, 1)


def layers_in(content):
    """The parameters of each layer that has any, in order."""

    def integer(stream):
        return int.from_bytes(stream.read(stream.read(1)[0] & 0x0F), "little")

    for name in re.finditer(rb"\x01(\x05con_4|\x07affine_|\x04fc_2)", content):
        stream = io.BytesIO(content)
        stream.seek(name.end())
        for _ in range(3 if name[1].endswith(b"fc_2") else 1):  # its outputs and inputs, and the tensor's version
            integer(stream)
        size = math.prod(integer(stream) for _ in range(4))
        yield torch.tensor(np.frombuffer(stream.read(4 * size), "<f4"))


class Embedder(torch.nn.Module):
    """dlib's network, behind SFace's interface: a face of 112 × 112, aligned as for ArcFace, from 0 to 255."""

    def __init__(self, layers, mean):
        super().__init__()
        self.layers, self.mean = layers, mean

    def forward(self, face):
        layers = iter(self.layers)

        def convolved(values, inputs, outputs, side, stride):
            convolution, (scale, shift) = next(layers), next(layers).view(2, outputs)
            weight = convolution[:-outputs].view(outputs, inputs, side, side) * scale.view(-1, 1, 1, 1)
            return conv2d(values, weight, convolution[-outputs:] * scale + shift, stride, padding=int(stride == 1))

        as_dlib_frames_it = pad(face[..., 20:, 6:107], (0, 0, 0, 9), mode="replicate")
        values = (interpolate(as_dlib_frames_it, (150, 150), mode="bilinear") - MEAN_COLOUR) / 256
        values, channels = max_pool2d(relu(convolved(values, 3, 32, 7, 2)), 3, 2), 32
        for outputs, stride in BLOCKS:
            change = convolved(relu(convolved(values, channels, outputs, 3, stride)), outputs, outputs, 3, 1)
            if stride == 2:
                values = pad(avg_pool2d(values, 2), (0, 0, 0, 0, 0, outputs - channels))
                shortfall = int(values.shape[-1] - change.shape[-1])
                change = pad(change, (0, shortfall, 0, shortfall))
            values, channels = relu(values + change), outputs
        return values.mean((2, 3)) @ next(layers).view(256, 128) - self.mean


def write(folder, layers, mean):
    torch.onnx.export(Embedder(layers, mean), torch.zeros(1, 3, 112, 112), folder / "dlib.onnx", dynamo=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for argument in ("folder", "weights", "faces"):
        parser.add_argument(argument, type=Path)
    given = parser.parse_args()
    weights = list(layers_in(given.weights.read_bytes()))
    write(given.folder, weights, mean=torch.zeros(128))
    reader = FaceReader(str(given.folder.resolve()))
    faces = torch.stack([face for path in given.faces.glob("*.jpg") for face in reader.faces(open_image(str(path)))])
    length = Embedder(weights, 0)(torch.full((1, 3, 112, 112), 128.0)).norm()  # which hardly depends on the face
    write(given.folder, weights, mean=faces.mean(0) * length)
