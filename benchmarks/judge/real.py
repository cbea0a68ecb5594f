"""The judge on real pictures: does it see the subject, its colours, a copy, a style, a prompt and a face?

python -m benchmarks.judge.real FOLDER design|unseen [MEASURE]... [--faces FACE_MODEL]

FOLDER holds a clone of each repository that `public_pictures.py` names. Run the unseen subjects only for final figures.
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.judge.public_pictures import PublicPictures
from benchmarks.judge.real_colours import colours
from benchmarks.judge.real_faces import faces
from benchmarks.judge.real_prompts import plain_prompts, prompts
from benchmarks.judge.real_subjects import copies, dogs, likeness, styles
from search.sweep_file.schema import DEFAULT_FACE_MODEL

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("subjects", choices=["design", "unseen"])
    parser.add_argument("measures", nargs="*")
    parser.add_argument("--faces", default=DEFAULT_FACE_MODEL)
    given = parser.parse_args()
    measures = {each.__name__: each for each in (likeness, dogs, copies, styles, colours, prompts, plain_prompts)}
    measures["faces"] = partial(faces, face_model=given.faces)
    for name in given.measures or measures:
        measures[name](PublicPictures(given.folder, unseen=given.subjects == "unseen"))
