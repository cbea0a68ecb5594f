from tests.support.isolation import isolate

isolate()  # before anything imports Ray or MLflow

import functools  # noqa: E402
import itertools  # noqa: E402
import shutil  # noqa: E402
import tempfile  # noqa: E402
from pathlib import Path  # noqa: E402

import pytest  # noqa: E402

pytest.register_assert_rewrite("tests.support.sweeps", "tests.support.processes", "tests.support.cluster")

from search.cli import main  # noqa: E402
from tests.support import SHORT_TEMP, tiny  # noqa: E402
from tests.support.plans import forget_accelerator, plan_of, write_sweep  # noqa: E402
from tests.support.s3 import WHY_NOT, S3Server  # noqa: E402
from trainable.registry.families import FAMILIES  # noqa: E402
from trainable.runtime.worker import Worker  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return functools.cache(lambda name: tiny.save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Creating an MLflow store takes seconds, and copying one doesn't."""
    from mlflow import MlflowClient  # here, so that a trial's tests run where there is no MLflow

    from search.output.mlflow.embedded import embedded_uri

    root = tmp_path_factory.mktemp("store")
    MlflowClient(embedded_uri(root)).search_experiments()
    return root / "mlflow.db"


@pytest.fixture
def tiny_sweep(tmp_path, model):
    """Writes sweep.yaml for a tiny model and a few pictures. Its results go to results/ beside it."""

    def write(family="ddpm", **sections):
        edits = family in FAMILIES and FAMILIES[family].edits
        images = tmp_path / ("pairs" if edits else "images")
        if not images.exists():
            for seed, folder in enumerate([images / "source", images / "target"] if edits else [images]):
                tiny.pictures(folder, seed=seed)
        return write_sweep(tmp_path / "sweep.yaml", sections.pop("model", None) or model(family), images, **sections)

    return write


@pytest.fixture
def sweep_file(tiny_sweep, tmp_path, empty_store):
    """The same, with an MLflow store ready in its results."""
    (tmp_path / "results").mkdir(exist_ok=True)
    shutil.copy(empty_store, tmp_path / "results")
    return tiny_sweep


@pytest.fixture
def worker(tiny_sweep):
    """A loaded worker, and its file's recipe."""

    def load(family="ddpm", use_gpu=False, **sections):
        forget_accelerator()
        plan = plan_of(tiny_sweep(family, **sections))
        return Worker(plan.setup, use_gpu), plan.recipe_with({})

    return load


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in the test's folder, checks its exit status, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        forget_accelerator()
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        output = "".join(capsys.readouterr())
        assert exit.value.code in (status if isinstance(status, tuple) else (status,)), output
        return output

    return command


@pytest.fixture
def no_charts(monkeypatch):
    """The report's charts take much of a tiny sweep's time."""
    monkeypatch.setattr("search.output.report.page._charts", lambda *_: {})


@pytest.fixture
def one_set_of_seeds(monkeypatch):
    """Every heat draws the checkpoints' pictures, so that a test's judge can hold any beside the base model's."""
    monkeypatch.setattr("trainable.evaluation.sample_judge.seed_of_a_heat", lambda judging, heat: judging.seed)


@pytest.fixture
def own_ray():
    """A Ray that the caller started, as in a notebook. Yields the folder of its logs."""
    import ray

    with tempfile.TemporaryDirectory(dir=SHORT_TEMP) as scratch:
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**27, _temp_dir=scratch)
        try:
            yield Path(scratch, "session_latest", "logs")
        finally:
            ray.shutdown()


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """A server, and a function that moves the test to a machine which has never seen its bucket."""
    if WHY_NOT:
        pytest.skip(WHY_NOT)
    machines = (tmp_path / f"machine-{number}" for number in itertools.count())
    with S3Server(tmp_path / "s3") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        server.move_to_another_machine = lambda: monkeypatch.setenv("XDG_CACHE_HOME", str(next(machines)))
        server.move_to_another_machine()
        yield server
