"""The command line. It only parses, calls and prints."""

import errno
import os
import sys

from search import telemetry
from search.cli.commands import app
from trainable.errors import InputError, SweepError, redact
from trainable.formats.buckets import with_addresses


def main(arguments: list[str] | None = None) -> None:
    telemetry.turn_off()
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")  # or a late call would start a second Ray
    sys.stdout.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    try:
        app(arguments, prog_name="diffsweep")
    except InputError as error:
        _fail(str(error), 2)
    except SweepError as error:
        _fail(str(error), 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = " The records so far are whole: free some space, and the same command carries on." if full else ""
        _fail(f"{'The disk is full' if full else 'A file operation failed'}: {error}.{remedy}", 1)


def _fail(message: str, status: int) -> None:
    print(redact(with_addresses(message)), file=sys.stderr)
    sys.exit(status)
