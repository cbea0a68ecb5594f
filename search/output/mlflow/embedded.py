"""The MLflow store inside a results folder, which goes on working when the folder is moved or copied."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE, _ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def embedded_uri(root: Path) -> str:
    return f"sqlite:///{quote(str(root / DATABASE))}"


def artifacts_uri(root: Path) -> str:
    return (root / _ARTIFACTS).as_uri()


def open_embedded(root: Path) -> "MlflowClient":
    from mlflow import MlflowClient  # slow to import

    client = MlflowClient(embedded_uri(root))
    _follow_a_move(root)
    return client


def _follow_a_move(root: Path) -> None:
    """MLflow stores absolute addresses, and has no call that changes one."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # a notebook's process would remember the old ones
    here = artifacts_uri(root)
    with closing(sqlite3.connect(root / DATABASE, timeout=60)) as database, database:
        for number, there in database.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall():
            if there != here and there.startswith("file:") and there.endswith(f"/{_ARTIFACTS}"):
                database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, number))
                database.execute(
                    "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) WHERE experiment_id = ?",
                    (here, len(there) + 1, number),
                )
