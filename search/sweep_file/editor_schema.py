"""Writing a new sweep file so that editors complete and check its keys."""

from pathlib import Path

from search.sweep_file.reader import BUNDLED
from trainable.formats.files import write_text

_BESIDE = ".diffsweep.schema.json"  # a copy, since the package's own path would hold on this machine alone


def write_with_schema(path: Path, text: str) -> None:
    write_text(path.with_name(_BESIDE), (BUNDLED / "sweep.schema.json").read_text(encoding="utf-8"))
    write_text(path, f"# yaml-language-server: $schema=./{_BESIDE}\n{text}")
