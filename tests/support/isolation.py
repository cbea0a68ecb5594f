"""Keeps Ray, MLflow, and the Hub's and the clouds' clients on this machine, and out of the user's home folder."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

from tests.support import ROOT


@functools.cache
def isolate():
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    home = Path(tempfile.mkdtemp(prefix="ds-home-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray asks the clouds' metadata services
    for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "MLFLOW_TRACKING_URI", "DIFFSWEEP_RESULTS"):
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        USERPROFILE=str(home),
        PYTHONPATH=str(ROOT),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps Ray on loopback, on Linux too
        RAY_worker_niceness="0",
        MLFLOW_DISABLE_TELEMETRY="true",
        HF_HUB_DISABLE_TELEMETRY="1",
        DO_NOT_TRACK="1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        # Set here, so that a test only replaces them: adding a variable can crash a native thread that is reading one.
        AWS_ACCESS_KEY_ID="nobody",
        AWS_SECRET_ACCESS_KEY="no-secret-at-all",
        XDG_CACHE_HOME=str(home / ".cache"),
        AWS_EC2_METADATA_DISABLED="true",
        NO_GCE_CHECK="true",
        OMP_NUM_THREADS="1",
    )
