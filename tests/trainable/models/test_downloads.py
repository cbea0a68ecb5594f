"""Getting a model from a stand-in Hub: slow, cut off, gated and gone."""

import re
import shutil

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants

import search
from tests.support import tiny
from tests.support.hub import Hub
from tests.support.plans import plan_of
from tests.support.processes import run
from trainable.models import downloads
from trainable.models.downloads import Download
from trainable.runtime.worker import Worker

NAME = "someone/toy"
NO_SAMPLES = {"count": 0}

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It has an SDXL whose UNet is in shards, in fp32 and in fp16, beside files that nothing needs."""
    folder, pipeline = tmp_path / "published", tiny.sdxl()
    pipeline.save_pretrained(folder, max_shard_size="1MB")
    pipeline.to(torch.float16).save_pretrained(folder, variant="fp16", max_shard_size="500KB")
    for name in (
        "whole_model.safetensors",
        "unet/diffusion_pytorch_model.bin",
        "unet/model.onnx",
        "safety/config.json",
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("unused")
    with Hub({NAME: folder}) as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 2**14)
        hub.folder = folder
        yield hub


def weights_sent(hub):
    return [name for name in hub.sent if "safetensors" in name]


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_check_gives_the_size_and_a_run_fetches_just_that_once(hub, sweep_file, cli, precision):
    path = sweep_file(model=NAME, train={"mixed_precision": precision}, samples=NO_SAMPLES)
    [size] = re.findall(rf"Fetches (\d+) MiB of {NAME}", cli("check", path))
    assert not weights_sent(hub)
    log = cli("train", path)
    assert log.index("Downloading [") < log.index("Loading the model") and len(set(hub.sent)) == len(hub.sent)
    assert sum((hub.folder / name).stat().st_size for name in hub.sent) / 2**20 == pytest.approx(int(size), abs=0.6)
    halved = {name.partition("/")[0] for name in weights_sent(hub) if "fp16" in name}
    whole = {name.partition("/")[0] for name in weights_sent(hub) if "fp16" not in name}
    held_in_half = {"unet", "text_encoder", "text_encoder_2"} if precision == "bf16" else set()
    assert (halved, whole) == (held_in_half, {"unet", "text_encoder", "text_encoder_2", "vae"} - held_in_half)
    assert any("-of-" in name for name in hub.sent) and not any(
        hub.folder.joinpath(n).stat().st_size == 6 for n in hub.sent
    )

    hub.requests.clear()
    assert "Fetches" not in cli("train", path, "--set", "name=again", "--set", f"data.prompt={'a long caption ' * 9}")
    assert not hub.requests


def test_files_that_are_here_in_another_precision_spare_a_download(hub, sweep_file, cli):
    cli("train", path := sweep_file(model=NAME, samples=NO_SAMPLES))
    assert "Fetches" not in cli("check", path, "--set", "name=half", "--set", "train.mixed_precision=bf16")
    assert "Fetches" in cli("check", path, "--set", "name=named", "--set", "variant=fp16")


def test_a_part_that_is_held_in_fp32_never_comes_from_cached_half_precision(hub, tiny_sweep):
    plan_of(path := tiny_sweep(model=NAME), "train.mixed_precision=fp16").downloads[0].fetch()
    assert set(plan_of(path, "train.method=full").downloads[0].variants.values()) == {None}


def test_a_cached_judge_loads_offline_without_settings_that_it_never_reads(hub, tmp_path, monkeypatch):
    hub.repositories["someone/judge"] = folder = tiny.dino(tmp_path / "dino")
    (folder / "unread.json").write_text("{}")
    for name in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download("someone/judge", name)
    assert "unread.json" in Download.of_one_model("someone/judge", "key").missing()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    photos = tiny.pictures(tmp_path / "photos")
    from_the_cache, from_a_folder = (
        search.judge(photos, photos, likeness_model=name) for name in ("someone/judge", "dino")
    )
    assert from_the_cache.equals(from_a_folder)


@pytest.mark.parametrize("how", ["offline", "unreachable", "removed"])
def test_a_sharded_model_that_another_tool_cached_runs_with_the_hub_gone(hub, sweep_file, cli, monkeypatch, how):
    for path in hub.folder.rglob("*"):
        if path.is_file() and "fp16" not in path.name:
            huggingface_hub.hf_hub_download(NAME, path.relative_to(hub.folder).as_posix())
    hub.repositories.clear()
    if how == "unreachable":
        hub.__exit__()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", how == "offline")
    path = sweep_file(model=NAME, samples=NO_SAMPLES)
    assert "completed" in cli("train", path)
    shard = next(plan_of(path).downloads[0].folder.glob("unet/*00002-of*"))
    shard.rename(path.with_name("shard"))  # on Windows, one that is still mapped would outlast its deletion
    assert "the unet of someone/toy has no whole set" in cli("check", path, status=2)


def test_a_download_that_is_cut_off_keeps_its_whole_files_and_goes_on(hub, sweep_file, cli):
    path, hub.cut_off = sweep_file(model=NAME, samples=NO_SAMPLES), "text_encoder_2/.*safetensors"
    log = cli("train", path, status=1)
    assert "stopped downloading at text_encoder_2/" in log and "the same command goes on" in log
    assert "Traceback" not in log and weights_sent(hub)
    hub.cut_off = None
    assert "completed" in cli("train", path) and len(set(hub.sent)) == len(hub.sent)


def test_a_model_that_is_gated_or_removed_after_its_check_says_so(hub, sweep_file, cli):
    cli("check", path := sweep_file(model=NAME))
    hub.gated = "safetensors"
    assert "Accept its licence" in cli("train", path, status=1)
    hub.repositories.clear()
    assert "nor a model on the Hub" in cli("train", path, status=1)


def test_check_refuses_a_model_that_is_gated_missing_or_only_pickled(hub, sweep_file, cli):
    hub.gated = "."
    assert "sweep.yaml:2: model: someone/toy is gated. Accept its licence" in cli(
        "check", sweep_file(model=NAME), status=2
    )
    assert "Check the name" in cli("check", sweep_file(model="someone/missing"), status=2)
    hub.gated = None
    for path in hub.folder.glob("unet/*safetensors*"):
        path.unlink()
    assert "the unet of someone/toy has only pickled weights" in cli("check", sweep_file(model=NAME), status=2)


@pytest.mark.slow
def test_on_ray_a_slow_download_is_over_before_any_worker_starts(hub, sweep_file, tmp_path, monkeypatch):
    for name, value in hub.environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    hub.seconds_a_file = 0.5
    log = run(sweep_file(model=NAME, samples=NO_SAMPLES))
    assert log.index("Fetches") < log.index("Downloading [") < log.index("Trials run") < log.index("trial 0 completed")
    assert len(set(hub.sent)) == len(hub.sent)


def test_on_a_node_that_lacks_the_model_arriving_bytes_are_signs_of_life(hub, tiny_sweep):
    plan, files_at_each_beat = plan_of(tiny_sweep(model=NAME)), []
    [download] = plan.downloads
    Worker(plan.setup, False, lambda _: files_at_each_beat.append(len(download.missing())))
    while_fetching = [missing for missing in files_at_each_beat if missing]
    assert len(while_fetching) > sum(download.sizes.values()) / constants.DOWNLOAD_CHUNK_SIZE


def test_a_single_file_takes_from_its_base_only_what_it_lacks_and_a_judge_is_fetched_too(hub, tiny_sweep, tmp_path):
    shutil.copy(
        tiny.save("sdxl", tmp_path / "own") / "unet/diffusion_pytorch_model.safetensors", tmp_path / "u.safetensors"
    )
    hub.repositories["someone/judge"] = tiny.dino(tmp_path / "dino")
    samples = {"likeness_model": "someone/judge", "prompts": ["sand"]}
    base, judge = plan_of(tiny_sweep(model="u.safetensors", base_model=NAME, samples=samples)).downloads
    assert set(base.variants) == {"vae", "text_encoder", "text_encoder_2"} and "model.safetensors" in judge.missing()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda shard: shard.write_text("version https://git-lfs.github.com/spec/v1"), "Run `git lfs pull`"),
        (lambda shard: shard.write_bytes(shard.read_bytes()[:-100]), "is cut short"),
        (lambda shard: shard.unlink(), "is missing, though"),
    ],
)
def test_check_names_a_file_whose_download_never_ended(hub, sweep_file, cli, damage, cause):
    path = sweep_file(model=str(hub.folder), samples=NO_SAMPLES)
    cli("check", path)
    damage(shard := next((hub.folder / "unet").glob("diffusion_pytorch_model-00002-of-*")))
    assert f"{shard}" in (said := cli("check", path, status=2)) and cause in said


@pytest.fixture
def with_xet(hub, tmp_path, monkeypatch):
    """Xet's own client, which gives up at its first fault. It reads its settings once in a process."""
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_MAX_ATTEMPTS", "0")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(downloads, "_SECONDS_BETWEEN_TRIES", (0, 0, 0))
    hub.xet_files = {}


@pytest.mark.parametrize(("faults", "status"), [(["busy", "cut", "busy"], 0), (["cut"] * 100, 1)])
@pytest.mark.usefixtures("with_xet")
def test_with_xet_a_cut_and_a_busy_server_are_tried_again_and_then_explained(hub, sweep_file, cli, faults, status):
    hub.xet_faults = list(faults)
    said = cli("train", sweep_file(model=NAME, samples=NO_SAMPLES), status=status)
    assert ("the same command goes on" if status else "completed") in said and "Traceback" not in said
    assert len(hub.xet_faults) <= len(faults) - 3 and not any(name.endswith(".safetensors") for name in hub.sent)
