"""Zips, parquet and the Hub's data sets give what the same files give in a folder."""

import hashlib
import http.server
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import tiny
from tests.support.plans import finish, forget_accelerator, plan_of
from trainable.errors import InputError
from trainable.runtime.worker import Worker


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tiny.pictures(tmp_path / "images")
    for number in range(6):
        (folder / f"{number}.txt").write_text(f"toy {number}")
    return folder


def table(path, folder, **columns):
    images = [{"bytes": each.read_bytes(), "path": each.name} for each in sorted(folder.glob("*.png"))]
    path.parent.mkdir(parents=True, exist_ok=True)
    named = {name: images if each is ... else each for name, each in columns.items()}
    pyarrow.parquet.write_table(pyarrow.table(named), path)
    return path


TEXTS = [f"toy {number}" for number in range(6)]


@pytest.mark.parametrize("prefix", ["", "photos/", "photos\\"])
def test_a_zip_trains_like_its_folder_on_a_node_that_has_not_unpacked_it(
    photos, tiny_sweep, tmp_path, monkeypatch, prefix
):
    with zipfile.ZipFile(tmp_path / "a.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._0.png", "litter")
        for file in photos.iterdir():
            archive.write(file, prefix + file.name)
    path = tiny_sweep("sd")
    plan = plan_of(path, f"data.path={tmp_path / 'a.ZIP'}")
    assert plan.dataset.fingerprint == plan_of(path).dataset.fingerprint
    if not prefix:
        shutil.rmtree(tmp_path / "cache")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
        forget_accelerator()
        assert finish(Worker(plan.setup, False), plan.recipe_with({}), tmp_path / "trial").status == "completed"


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "..\\out.png", "/out.png", "C:out.png"])
def test_a_zip_cannot_write_outside_its_folder(photos, tiny_sweep, tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(InputError, match=r"data.path: .*leads outside its folder"):
        plan_of(tiny_sweep(data={"path": "a.zip"}))
    assert not list(tmp_path.rglob("*out.png"))


def test_a_link_in_a_zip_is_not_followed_and_its_faults_are_named_by_the_zip(photos, tiny_sweep, tmp_path):
    link = zipfile.ZipInfo("link.png")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(link, str(photos / "0.png"))
    with pytest.raises(InputError, match=r"a.zip[/\\]link.png can't be read as an image"):
        plan_of(tiny_sweep(data={"path": "a.zip"}))


def test_what_unpacks_past_the_limit_is_refused(photos, tiny_sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("trainable.data.folder.MAX_UNPACKED_BYTES", 10**5)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(10**6))
    table(tmp_path / "a.parquet", photos, image=[bytes(10**4)] * 100)  # which it stores once
    for name in ("a.zip", "a.parquet"):
        with pytest.raises(InputError, match="which is the limit"):
            plan_of(tiny_sweep(data={"path": name}))
    assert not list((tmp_path / "cache").rglob("*.png"))


def test_parquet_by_its_train_split_and_its_columns(photos, tiny_sweep, tmp_path):
    expected = plan_of(tiny_sweep("sd")).dataset.fingerprint
    table(tmp_path / "set/data/train-00000-of-00001.parquet", photos, image=..., text=TEXTS, label=range(6))
    table(tmp_path / "set/data/test-00000-of-00001.parquet", photos, image=..., text=["other"] * 6)
    data = plan_of(tiny_sweep("sd", data={"path": "set"})).dataset
    assert data.fingerprint == expected and f"and not {Path('data/test-00000')}" in data.warnings[0]

    table(tmp_path / "a.parquet", photos, photo=..., depth=..., en=TEXTS)
    for named, message in (({}, "Name one of photo and depth"), ({"image_column": "en"}, "no column 'en' that holds")):
        with pytest.raises(InputError, match=message):
            plan_of(tiny_sweep("sd", data={"path": "a.parquet"} | named))
    named = {"path": "a.parquet", "image_column": "Photo"}
    assert "If en holds them" in plan_of(tiny_sweep("sd", data=named)).warnings[0]
    assert plan_of(tiny_sweep("sd", data=named | {"caption_column": "en"})).dataset.fingerprint == expected


def test_parquet_of_edit_pairs(photos, tiny_sweep, tmp_path):
    sources = [each.read_bytes() for each in sorted(tiny.pictures(tmp_path / "sources", seed=1).iterdir())]
    table(tmp_path / "a.parquet", photos, input_image=sources, edited_image=..., edit_prompt=TEXTS)
    data = plan_of(tiny_sweep("edit", data={"path": "a.parquet"})).dataset
    pairs = {each.caption: Path(each.source).read_bytes() for each in data.training + data.validation}
    assert pairs == dict(zip(TEXTS, sources, strict=True))


@pytest.mark.slow
def test_a_data_set_on_the_hub_is_fetched_once(photos, tiny_sweep, tmp_path):
    content = table(tmp_path / "a.parquet", photos, image=..., text=TEXTS).read_bytes()
    name, commit, tag = "data/train-0.parquet", "a" * 40, hashlib.sha1(content).hexdigest()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            tree = [{"type": "file", "path": name, "size": len(content), "oid": tag}]
            exists = "/datasets/us/toys" in self.path
            about = {"id": "us/toys", "sha": commit, "siblings": [{"rfilename": name}]}
            answer = tree if exists and "/tree/" in self.path else about
            body = content if "/resolve/" in self.path else json.dumps(answer).encode()
            self.send_response(200 if exists else 404)
            for header in {"Content-Length": len(body), "ETag": f'"{tag}"', "X-Repo-Commit": commit}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        where = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}

        def check(address):
            command = [sys.executable, "-m", "search", "check", tiny_sweep("sd", data={"path": address})]
            return subprocess.run(command, env=os.environ | where, capture_output=True, text=True)

        missing, found = check("hf://datasets/us/none"), check("https://huggingface.co/datasets/us/toys")
        hub.shutdown()
    assert "data.path: hf://datasets/us/none can't be fetched" in missing.stderr
    assert "5 images to train on" in found.stdout and "'toy 0'" in found.stdout, found.stderr
    script = "from trainable.data.hub_datasets import download; print(download('hf://datasets/us/toys/data')[1])"
    again = subprocess.check_output([sys.executable, "-c", script], env=os.environ | where, text=True)
    assert again.strip() == f"hf://datasets/us/toys@{commit}/data"


TEXTS = [f"toy {number}" for number in range(6)]


@pytest.mark.parametrize(
    ("column", "warning"),
    [
        (pyarrow.array(TEXTS).dictionary_encode(), ""),
        (pyarrow.array(TEXTS, pyarrow.string_view()), ""),
        (pyarrow.array([[text, "another"] for text in TEXTS]), "its first item is the caption"),
    ],
)
def test_captions_are_read_from_any_of_arrows_kinds_of_text(photos, tiny_sweep, tmp_path, column, warning):
    plan = plan_of(tiny_sweep("sd"), f"data.path={table(tmp_path / 'a.parquet', photos, image=..., text=column)}")
    assert sorted(example.caption for example in plan.dataset.training + plan.dataset.validation) == TEXTS
    assert warning in "".join(plan.warnings) and bool(warning) == bool(plan.warnings)


def test_a_caption_column_that_holds_no_text_is_named(photos, tiny_sweep, tmp_path):
    path = table(tmp_path / "a.parquet", photos, image=..., text=list(range(6)))
    [warning] = plan_of(tiny_sweep("sd"), f"data.path={path}").warnings
    assert "text holds int64" in warning


def test_a_zips_names_are_utf_8_with_or_without_its_flag(photos, tiny_sweep, tmp_path):
    def captions(encoded):
        with zipfile.ZipFile(path := tmp_path / f"{encoded.hex()}.zip", "w") as archive:
            for number in range(3):
                archive.write(photos / f"{number}.png", f"1_caf@@ mug/{number}.png")
        path.write_bytes(path.read_bytes().replace(b"caf@@", b"caf" + encoded))
        plan = plan_of(tiny_sweep("sd"), f"data.path={path}", "data.prompt=")
        return {example.caption for example in plan.dataset.training}

    assert captions("é".encode()) == {"café mug"}
    with pytest.raises(InputError, match="file names that aren't UTF-8"):
        captions("éé".encode("cp437"))


def test_files_that_are_gone_from_the_cache_are_unpacked_again(photos, tiny_sweep, tmp_path):
    path, data = tiny_sweep("sd"), f"data.path={shutil.make_archive(tmp_path / 'a', 'zip', photos)}"
    whole = plan_of(path, data).dataset
    Path(whole.training[0].path).unlink(), Path(whole.training[1].path).with_suffix(".txt").unlink()
    assert plan_of(path, data).dataset.fingerprint == whole.fingerprint
