"""Whether a picture shows the person in the photos. DINOv2 sees that it is a face, and hardly whose."""

from collections.abc import Sequence
from itertools import permutations
from statistics import fmean, median

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import normalize

from trainable.errors import InputError
from trainable.evaluation.strays import FEWEST_TO_TELL, MOST_STRAYS
from trainable.models.face_files import face_files

_SEARCHED_SIDE = 640  # of the square that faces are looked for in
_CLOSE_UP_SIDE = 224  # that a picture is shrunk to for a second look, since the detector doubts a very large face
_ANY_FACE, _HUMAN_FACE = 0.7, 0.9  # the detector's scores; a dog's face often has over 0.8
_MOST_FACES = 4  # of a picture
_MOST_PHOTOS = 0.6  # the share that must have a human face, for them to be taken for a person's
_SAME_PERSON = 0.363  # the cosine that SFace's makers give
_USUAL_AMONG_PHOTOS = 0.65  # which a single photo can't show


class FaceReader:
    """Finds the faces in a picture with YuNet, and embeds each. It runs on the CPU, through OpenCV."""

    def __init__(self, name: str) -> None:
        import cv2  # here, since most sweeps never look for a face

        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        embedder, detector = face_files(name)
        try:
            self.detector = cv2.FaceDetectorYN.create(str(detector), "", (_SEARCHED_SIDE,) * 2, _ANY_FACE)
            self.embedder = cv2.FaceRecognizerSF.create(str(embedder), "")
            self.embedder.feature(np.zeros((112, 112, 3), np.uint8))
        except cv2.error as error:
            message = f"{name} can't be used ({error.err}). Its embedder must take a 112 × 112 face, as SFace does."
            raise InputError.at("samples.face_model", message) from None

    def faces(self, picture: Image.Image, least_score: float = _ANY_FACE) -> list[Tensor]:
        """A unit vector for each face in the picture."""
        for side in (_SEARCHED_SIDE, _CLOSE_UP_SIDE):
            shrunk = ImageOps.contain(picture, (side, side))
            _, found = self.detector.detect(_for_opencv(shrunk.crop((0, 0, _SEARCHED_SIDE, _SEARCHED_SIDE))))
            faces = [] if found is None else [face for face in found if face[-1] >= least_score]
            if faces:
                whole, scale = _for_opencv(picture), picture.width / shrunk.width
                return [self._embedded(whole, face * scale) for face in faces[:_MOST_FACES]]
        return []

    def _embedded(self, picture: np.ndarray, face: np.ndarray) -> Tensor:
        embedding = self.embedder.feature(self.embedder.alignCrop(picture, face))
        return normalize(torch.tensor(embedding).flatten(), dim=0)


class Person:
    """The face that some photos have in common. Where a photo has several, that is the one most like the others'."""

    def __init__(self, faces_by_photo: Sequence[Sequence[Tensor]]) -> None:
        """Each photo has a face at least."""
        stacks = [torch.stack(list(faces)) for faces in faces_by_photo]
        support = [sum((faces @ others.T).amax(1) for others in stacks) for faces in stacks]
        self.faces = torch.stack([faces[np.argmax(own)] for faces, own in zip(stacks, support, strict=True)])
        self.pairs = [float(one @ other) for one, other in permutations(self.faces, 2)] or [_USUAL_AMONG_PHOTOS]
        self.likeness_to_each_other = fmean(self.pairs)

    def likeness(self, faces: Sequence[Tensor]) -> float:
        """The mean cosine with the photos' faces, of the likest of these. With none, it is 0."""
        return max((float((self.faces @ face).mean()) for face in faces), default=0.0)


def person_in(photos: Sequence[Image.Image], reader: FaceReader) -> tuple[Person, set[int]]:
    """The person whom these photos are said to show, and the numbers of any that show somebody else instead."""
    by_photo = {number: faces for number, faces in enumerate(map(reader.faces, photos)) if faces}
    if not by_photo:
        message = "is face, but no face was found in the photos of a subject. Set it to auto, or to subject."
        raise InputError.at("samples.likeness_of", message)
    faces = Person(list(by_photo.values())).faces
    closest = (faces @ faces.T).fill_diagonal_(-1).amax(1)
    strangers = {number for number, cosine in zip(by_photo, closest, strict=True) if cosine < _SAME_PERSON}
    if len(by_photo) < FEWEST_TO_TELL or len(strangers) > MOST_STRAYS * len(by_photo):
        strangers = set()
    return Person([own for number, own in by_photo.items() if number not in strangers]), strangers


def show_one_person(photos: Sequence[Image.Image], reader: FaceReader) -> bool:
    """Whether most of the photos have a human face, and it is the same one."""
    faces_by_photo = [faces for photo in photos if (faces := reader.faces(photo, _HUMAN_FACE))]
    return len(faces_by_photo) >= _MOST_PHOTOS * len(photos) and median(Person(faces_by_photo).pairs) >= _SAME_PERSON


def _for_opencv(picture: Image.Image) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(picture.convert("RGB"))[..., ::-1])
