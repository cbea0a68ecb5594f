"""Half-written files."""

import os
import subprocess
import sys

from trainable.formats.files import remove_abandoned_writes, replacing

KILLED_IN_A_SAVE = """
import sys
from pathlib import Path
import psutil
from trainable.formats.files import replacing

with replacing(Path(sys.argv[1])) as scratch:
    scratch.with_name(".tmp-of-a-library").write_bytes(b"half a model")
    psutil.Process().kill()
"""


def test_what_a_killed_process_had_half_written_is_removed_and_nothing_else(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_IN_A_SAVE, tmp_path / "trial" / "weights"], check=False)
    (mine := tmp_path / "trial" / ".notes.partial").write_text("mine")
    assert len(list(tmp_path.rglob(".tmp*"))) == 1
    remove_abandoned_writes(tmp_path)
    assert list((tmp_path / "trial").iterdir()) == [mine]


def test_in_a_shared_folder_another_process_may_finish_its_write(tmp_path):
    with replacing(tmp_path / "busy") as scratch:
        (stale := tmp_path / f".{'0' * 32}.partial").touch()
        os.utime(stale, (0, 0))
        remove_abandoned_writes(tmp_path, ".", idle_seconds=600)
        scratch.write_text("whole")
    assert [path.name for path in tmp_path.iterdir()] == ["busy"]
