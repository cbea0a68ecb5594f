"""Checks on a file that a command is asked to write, before any work is done for it."""

from pathlib import Path

from search.sweep_file.addresses import address_fault
from trainable.errors import InputError
from trainable.phrases import listed


def on_this_machine(output: Path) -> Path:
    """The path of --output, unless it is an address."""
    if fault := address_fault(output):
        raise InputError(f"--output: {fault}")
    return output


def check_new(output: Path, *endings: str) -> None:
    """Raises if the file exists, or has none of these endings, where any are given."""
    if on_this_machine(output).exists() or output.is_symlink():
        raise InputError(f"{output} exists already. Name another file.")
    if endings and output.suffix.lower() not in endings:
        raise InputError(f"{output} should end in {listed(endings, 'or')}. Name another file.")
