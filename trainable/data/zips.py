"""Unpacking a zip, which is someone else's file: nothing in it may lead outside its folder, or fill the disk."""

import lzma
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PureWindowsPath

from trainable.data.folder import check_size
from trainable.errors import InputError


def unpack(path: Path, into: Path) -> None:
    """zipfile writes no more of a member than its stated size, and makes no links."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
            check_size(path, len(members), sum(each.file_size for each in members), into)
            for member in members:
                name = PureWindowsPath(member.filename)  # which takes either slash
                if name.anchor or ".." in name.parts or not name.parts:
                    raise InputError(f"{path} holds {member.filename!r}, which leads outside its folder. Zip it again.")
                member.filename = name.as_posix()
            if twice := [name for name, count in Counter(each.filename for each in members).items() if count > 1]:
                raise InputError(f"{path} holds two files named {twice[0]!r}. Zip it again.")
            if any(each.flag_bits & 1 for each in members):
                raise InputError(f"{path} has a password. Unpack it yourself, and name the folder.")
            archive.extractall(into, members)
    except UnicodeDecodeError:
        remedy = "Unpack it yourself and name the folder, or zip it again with UTF-8 names."
        raise InputError(f"{path} has file names that aren't UTF-8, so they can't be read surely. {remedy}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        NotImplementedError,
        ValueError,
        OSError,
    ) as error:
        raise InputError(f"{path} can't be unpacked ({error}). Unpack it yourself, and name the folder.") from None
