"""Unpacking a zip, which is someone else's file: nothing in it may lead outside its folder, or fill the disk."""

import lzma
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PureWindowsPath

from trainable.data.folder import check_size
from trainable.errors import InputError

_ENCRYPTED = 0x1  # among a member's flags
_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, ValueError, OSError)


def unpack(path: Path, into: Path) -> None:
    """Checks every file in a zip, and then extracts them all."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            # zipfile writes no more of a member than its stated size, and makes no links.
            check_size(path, len(members), sum(member.file_size for member in members), into)
            for member in members:
                member.filename = _safe_name(path, member.filename)
            _refuse_repeated_names(path, members)
            if any(member.flag_bits & _ENCRYPTED for member in members):
                raise InputError(f"{path} has a password. Unpack it yourself, and name the folder.")
            archive.extractall(into, members)
    except UnicodeDecodeError:
        remedy = "Unpack it yourself and name the folder, or zip it again with UTF-8 names."
        raise InputError(f"{path} has file names that aren't UTF-8, so they could be misread. {remedy}") from None
    except _DAMAGED as error:
        raise InputError(f"{path} can't be unpacked ({error}). Unpack it yourself, and name the folder.") from None


def _safe_name(archive: Path, written: str) -> str:
    """Gives a member's name with forward slashes, and refuses one that leads outside the folder."""
    name = PureWindowsPath(written)  # which takes either slash
    if name.anchor or ".." in name.parts or not name.parts:
        raise InputError(f"{archive} holds {written!r}, which leads outside its folder. Zip it again.")
    return name.as_posix()


def _refuse_repeated_names(archive: Path, members: list[zipfile.ZipInfo]) -> None:
    for name, count in Counter(member.filename for member in members).items():
        if count > 1:
            raise InputError(f"{archive} holds two files named {name!r}. Zip it again.")
