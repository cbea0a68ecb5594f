from tests.isolation import isolate

isolate()  # before anything imports Ray or MLflow

import functools  # noqa: E402
import shutil  # noqa: E402

import pytest  # noqa: E402

pytest.register_assert_rewrite("tests.support", "tests.cluster")

from mlflow import MlflowClient  # noqa: E402

from search.cli import main  # noqa: E402
from search.tracking import embedded_uri  # noqa: E402
from tests import support, tiny  # noqa: E402
from trainable.worker import Worker  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return functools.cache(lambda name: tiny.save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Creating an MLflow store takes seconds, and copying one doesn't."""
    root = tmp_path_factory.mktemp("store")
    MlflowClient(embedded_uri(root)).search_experiments()
    return root / "mlflow.db"


@pytest.fixture
def sweep_file(tmp_path, model, empty_store):
    """Writes sweep.yaml for a tiny model and a few pictures. Its results go to results/ beside it."""
    (tmp_path / "results").mkdir()
    shutil.copy(empty_store, tmp_path / "results")

    def write(family="ddpm", **sections):
        images = tmp_path / ("pairs" if family == "edit" else "images")
        if not images.exists():
            for seed, folder in enumerate([images / "source", images / "target"] if family == "edit" else [images]):
                tiny.pictures(folder, seed=seed)
        return support.write_sweep(
            tmp_path / "sweep.yaml", sections.pop("model", None) or model(family), images, **sections
        )

    return write


@pytest.fixture
def worker(sweep_file):
    """A loaded worker, and its file's recipe."""

    def load(family="ddpm", **sections):
        support.forget_accelerator()
        plan = support.plan_of(sweep_file(family, **sections))
        return Worker(plan.setup, use_gpu=False), plan.file.train.resolved(0)

    return load


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in the test's folder, checks its exit status, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        support.forget_accelerator()
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        output = "".join(capsys.readouterr())
        assert exit.value.code == status, output
        return output

    return command
