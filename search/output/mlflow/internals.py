"""Every use of MLflow's private names. They are why pyproject.toml allows only the releases that have been tested.

Each function imports MLflow itself, since that takes seconds.
"""

import json
import sys


def latest_schema() -> str:
    """The version of the tables that this MLflow writes."""
    from mlflow.store.db.utils import _get_latest_schema_revision

    return str(_get_latest_schema_revision())


def upgrade_tables(uri: str) -> None:
    """Brings a database to that version. Raises alembic's CommandError if a newer MLflow wrote it."""
    from mlflow.store.db.utils import _upgrade_db
    from sqlalchemy import create_engine

    engine = create_engine(uri)
    try:
        _upgrade_db(engine)
    finally:
        engine.dispose()


def create_tables(uri: str, artifacts_uri: str) -> None:
    """Makes an empty store, and leaves its file closed."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifacts_uri).engine.dispose()


def close_connections(uri: str) -> None:
    """Has this process open the database anew, since it may still hold a file that has been replaced."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    engine = SqlAlchemyStore._engine_map.get(uri)
    if engine:
        engine.dispose()


def forget_artifact_addresses() -> None:
    """Has this process ask the store again where each run's files are."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()


def keep_the_login_app_out() -> None:
    """Has each import of MLflow's login app fail at once.

    Without its optional packages it fails halfway, at each request, and another request may crash on that half.
    """
    sys.modules["mlflow.server.auth"] = None  # type: ignore[assignment]


def browser_key_of_the_view(experiment: int) -> str:
    """The key of localStorage under which the UI keeps an experiment's columns and charts."""
    return f"MLflowLocalStorage-1.1-ExperimentPage-{json.dumps([str(experiment)])}-ReactComponentState"
