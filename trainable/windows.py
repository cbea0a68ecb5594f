"""What Windows and WSL do otherwise than Linux."""

import os
import platform
import re
import shlex
import sys
import time
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
IS_WSL = "microsoft" in platform.release().lower()
HOME_VARIABLE = "USERPROFILE" if IS_WINDOWS else "HOME"

_DRIVES_IN_WSL = Path("/mnt")
_SECONDS_BETWEEN_TRIES = (0.01, 0.05, 0.2, 0.5, 1, 2, 4, 8)
_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")  # in cmd.exe and in PowerShell alike
_NO_NAME_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|com[1-9]|lpt[1-9])(\.|$)', re.IGNORECASE)


def shell_words(*words: object) -> str:
    """As this system's shell takes them, for a user to paste. cmd.exe would keep single quotes."""
    if not IS_WINDOWS:
        return shlex.join(map(str, words))
    return " ".join(word if _PLAIN_ON_WINDOWS.fullmatch(word) else _in_double_quotes(word) for word in map(str, words))


def _in_double_quotes(word: str) -> str:
    """Backslashes are doubled only where a quote follows them."""
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


def with_slashes(path: object) -> str:
    """On Windows, a Path turns each slash into a backslash, also those of an address."""
    return str(path).replace("\\", "/") if IS_WINDOWS else str(path)


def typed_path(name: str) -> Path:
    """A path from a file that may have been written on Windows. Under WSL, `D:` is where that drive is mounted."""
    name = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 (Path's own raises on an unknown user)
    if IS_WSL and (on_a_drive := re.fullmatch(r"([a-zA-Z]):/+(.*)", name)):
        return _DRIVES_IN_WSL / on_a_drive[1].lower() / on_a_drive[2]
    return Path(name)


def is_refused_as_a_name(name: str) -> bool:
    """Windows refuses these names for a folder, or takes them for a drive, a device or another name."""
    return IS_WINDOWS and bool(_NO_NAME_ON_WINDOWS.search(name))


def rename_over(path: Path, target: Path) -> None:
    """Windows refuses while any program reads either, be it `status` or a virus scanner, so it is tried again."""
    for pause in _SECONDS_BETWEEN_TRIES if IS_WINDOWS else ():
        try:
            path.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    path.replace(target)


def system_error(number: int, path: Path) -> OSError:
    """The error that a library gave only the system's own number for. On Windows, that is no errno."""
    if IS_WINDOWS:
        return OSError(0, f"Windows gave error {number}", str(path), number)
    return OSError(number, os.strerror(number), str(path))
