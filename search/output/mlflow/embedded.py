"""The MLflow store inside a results folder, which goes on working when it is moved, copied or damaged."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from search.output.mlflow import internals
from trainable.errors import InputError
from trainable.formats.files import replacing

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE, _ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def embedded_uri(root: Path) -> str:
    return _uri_of(root / DATABASE)


def _uri_of(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def artifacts_uri(root: Path) -> str:
    return (root / _ARTIFACTS).as_uri()


def open_embedded(root: Path, say: Callable[[str], None]) -> "MlflowClient":
    """Opens the store. It only mirrors the records, so a damaged one is set aside for an empty one."""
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
    """Whether a store is corrupt, or was only half made. One that has runs and an older schema is whole."""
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
    with closing(sqlite3.connect(path, timeout=60)) as database:
        return database.execute("SELECT * FROM alembic_version").fetchone() == (internals.latest_schema(),)


def _upgrade(path: Path, say: Callable[[str], None]) -> None:
    """Upgrades an older MLflow's store. It works on a copy, since an upgrade can't be resumed."""
    from alembic.util import CommandError

    with replacing(path) as scratch:
        with closing(sqlite3.connect(path, timeout=60)) as old, closing(sqlite3.connect(scratch)) as copy:
            old.backup(copy)
        try:
            internals.upgrade_tables(_uri_of(scratch))
        except CommandError:
            raise InputError(f"{path} was written by a newer MLflow: pip install --upgrade mlflow") from None
    say(f"{path} was written by an older MLflow, and has been upgraded.")


def _names(database: sqlite3.Connection) -> set[str]:
    return {name for [name] in database.execute("SELECT name FROM sqlite_master")}


def _create(path: Path) -> None:
    """Makes an empty store. It is made under another name, since that takes seconds and can't be resumed."""
    with replacing(path) as scratch:
        internals.create_tables(_uri_of(scratch), artifacts_uri(path.parent))
        path.with_name(f"{DATABASE}-journal").unlink(missing_ok=True)
    internals.close_connections(_uri_of(path))


def _follow_a_move(root: Path) -> None:
    """Points the store at its files' present place. MLflow keeps absolute addresses, and can't change them."""
    internals.forget_artifact_addresses()  # a notebook's process would remember the old ones
    here = artifacts_uri(root)
    with closing(sqlite3.connect(root / DATABASE, timeout=60)) as database, database:
        for number, there in database.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall():
            if there != here and there.startswith("file:") and there.endswith(f"/{_ARTIFACTS}"):
                database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, number))
                database.execute(
                    "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) WHERE experiment_id = ?",
                    (here, len(there) + 1, number),
                )
