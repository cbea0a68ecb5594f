"""Files that seem only to belong to a clip, such as its thumbnail or its depth video, and yet would be trained on."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from trainable.data.unused_files import named_from

_ROLE = r"(thumb(nail)?|poster|preview|cover|first[-_ ]?frame|audio|control|depth|pose|canny|ref(erence)?|proxy)s?"
_ROLE_AT_THE_END = re.compile(rf"[-_. ]{_ROLE}$")
_ROLE_AS_A_FOLDER = re.compile(rf"(.*[-_ ])?{_ROLE}([-_ ].*)?")


def companion_warnings(root: Path, trained_on: list[Path], clips: Collection[Path]) -> Iterator[str]:
    """Yields a warning if any file that is trained on is named after one of the clips among them."""
    clips_by_stem = Counter(clip.stem.lower() for clip in clips)
    clips_with_or_without_suffix = {*clips, *(clip.with_suffix("") for clip in clips)}

    def ends_in_a_role(path: Path) -> bool:
        """Whether it is named like a_thumb.jpg, and there is a clip `a`."""
        clip_stem, has_a_role = _ROLE_AT_THE_END.subn("", path.stem.lower())
        return bool(has_a_role) and clip_stem in clips_by_stem

    def lies_in_a_roles_folder(path: Path) -> bool:
        """Whether it is named like depth/a.mp4, and there is another clip `a`."""
        if path.parent == root or not _ROLE_AS_A_FOLDER.fullmatch(path.parent.name.lower()):
            return False
        itself = 1 if path in clips else 0
        return clips_by_stem[path.stem.lower()] > itself

    def is_a_still_beside_its_clip(path: Path) -> bool:
        """Whether it is named like a.jpg or a.mp4.jpg, and lies beside a.mp4."""
        return path not in clips and path.with_suffix("") in clips_with_or_without_suffix

    companions = [
        path
        for path in trained_on
        if ends_in_a_role(path) or lies_in_a_roles_folder(path) or is_a_still_beside_its_clip(path)
    ]
    if companions:
        remedy = "Move out any that is only a thumbnail, a control video or a copy."
        yield f"These are named after a clip, and are trained on too: {named_from(root, companions)}. {remedy}"
