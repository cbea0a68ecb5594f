"""Keeping the libraries from calling home. A variable that the user has set wins."""

import os

_OFF = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def turn_off() -> None:
    for name, value in _OFF.items():
        os.environ.setdefault(name, value)
    if os.environ["RAY_USAGE_STATS_ENABLED"] == "0":  # Ray would still post one report to say so
        os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9/")
