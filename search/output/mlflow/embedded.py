"""The MLflow store inside a results folder, which goes on working when it is moved, copied or damaged."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from trainable.errors import InputError
from trainable.formats.files import replacing

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE, _ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def embedded_uri(root: Path) -> str:
    return f"sqlite:///{quote(str(root / DATABASE))}"


def artifacts_uri(root: Path) -> str:
    return (root / _ARTIFACTS).as_uri()


def open_embedded(root: Path, say: Callable[[str], None]) -> "MlflowClient":
    """The store only mirrors the records, so a damaged one is set aside for an empty one."""
    from mlflow import MlflowClient  # slow to import

    path = root / DATABASE
    with FileLock(root / ".mlflow.lock"):  # processes that create one SQLite store at once crash
        if path.exists() and _is_damaged(path):
            aside = path.replace(path.with_suffix(".damaged"))
            say(f"{path} was damaged, and is made anew from the records. The old one is now {aside.name}.")
        if not path.exists():
            _create(path)
        elif not _is_current(path):
            _upgrade(path, say)
        client = MlflowClient(embedded_uri(root))
        _follow_a_move(root)
    return client


def _is_damaged(path: Path) -> bool:
    """Or half made. One with runs and an older schema is whole."""
    with closing(sqlite3.connect(path, timeout=60)) as database:
        try:
            [check], tables = database.execute("PRAGMA quick_check").fetchone(), _names(database)
            if check != "ok" or not {"alembic_version", "runs"} <= tables:
                return True
            return not _is_current(path) and not database.execute("SELECT 1 FROM runs").fetchone()
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError):  # locked, or out of reach
                raise
            return True


def _is_current(path: Path) -> bool:
    from mlflow.store.db.utils import _get_latest_schema_revision

    with closing(sqlite3.connect(path, timeout=60)) as database:
        return database.execute("SELECT * FROM alembic_version").fetchone() == (_get_latest_schema_revision(),)


def _upgrade(path: Path, say: Callable[[str], None]) -> None:
    """Many releases of MLflow change its tables. A copy is upgraded, since that can't be resumed."""
    from alembic.util import CommandError
    from mlflow.store.db.utils import _upgrade_db
    from sqlalchemy import create_engine

    with replacing(path) as scratch:
        with closing(sqlite3.connect(path, timeout=60)) as old, closing(sqlite3.connect(scratch)) as copy:
            old.backup(copy)
        try:
            _upgrade_db(engine := create_engine(f"sqlite:///{quote(str(scratch))}"))
        except CommandError:
            raise InputError(f"{path} was written by a newer MLflow: pip install --upgrade mlflow") from None
        finally:
            engine.dispose()
    say(f"{path} was written by an older MLflow, and has been upgraded.")


def _names(database: sqlite3.Connection) -> set[str]:
    return {name for [name] in database.execute("SELECT name FROM sqlite_master")}


def _create(path: Path) -> None:
    """Under another name, since it takes seconds and can't be resumed."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(path) as scratch:
        store = SqlAlchemyStore(f"sqlite:///{quote(str(scratch))}", artifacts_uri(path.parent))
        store.engine.dispose()
        path.with_name(f"{DATABASE}-journal").unlink(missing_ok=True)
    if engine := SqlAlchemyStore._engine_map.get(embedded_uri(path.parent)):  # still open on the old file
        engine.dispose()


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
