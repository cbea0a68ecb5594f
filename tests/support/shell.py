"""Pasting a printed command into this system's shell."""

import json
import subprocess
import sys

from trainable.windows import shell_words

_ECHO = shell_words(sys.executable, "-I", "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))")


def pasted(text):
    """The arguments that a program gets from it: through sh, or on Windows through cmd.exe."""
    return json.loads(subprocess.check_output(f"{_ECHO} {text}", shell=True))
