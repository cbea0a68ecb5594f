"""The rules of Windows and WSL, by a hook where the tests run on neither."""

import errno
import sys
from pathlib import Path, PureWindowsPath

import pytest
import torch

from search.sweep_file.addresses import address_fault
from tests.support import tiny
from tests.support.plans import plan_of
from trainable import windows
from trainable.formats.buckets import address_of, mirror_of, with_addresses
from trainable.formats.files import write_text
from trainable.formats.tensor_files import load_tensors, save_tensors
from trainable.training import spilling


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(windows, "IS_WINDOWS", True)


def test_a_command_to_paste_has_only_the_quotes_that_cmd_takes(on_windows):
    words = ["--set", "start=a\\b.safetensors", "C:\\my dog\\", "space.a=[1, 2]", 'a "b" & c']
    assert windows.shell_words(*words) == r'--set start=a\b.safetensors "C:\my dog\\" "space.a=[1, 2]" "a ""b"" & c"'


def test_an_address_is_still_known_once_a_path_has_turned_its_slashes(on_windows):
    mirror = mirror_of(PureWindowsPath("s3://sweeps/team/dog"))
    assert mirror == mirror_of("s3://sweeps/team/dog")
    assert address_of(PureWindowsPath(mirror)) == "s3://sweeps/team/dog"
    assert with_addresses(f"{mirror} is busy") == "s3://sweeps/team/dog is busy"
    assert mirror_of("s3://sweeps/..\\..\\elsewhere") is None
    assert address_fault(PureWindowsPath("ftp://me:secret@host/x")).startswith("ftp://***@host/x is an address")
    assert address_fault(PureWindowsPath("C:/photos")) is None


@pytest.mark.parametrize("name", ["d:dog", "dog?", "dog.", "AUX", "nul.2"])
def test_a_name_that_no_folder_can_have_is_a_mistake_in_the_sweep_file(on_windows, tiny_sweep, cli, name):
    assert f"name: {name!r} can't name a folder on Windows" in cli("check", tiny_sweep(name=name), status=2)
    cli("check", tiny_sweep(name="console v1.2"))


def test_a_sweep_file_that_was_imported_on_windows_finds_its_config_anywhere(tiny_sweep, tmp_path):
    [found] = plan_of(tiny_sweep(imported_from=["theirs\\dog.toml"])).file.header.imported_from
    assert Path(found) == tmp_path / "theirs" / "dog.toml"


def test_a_file_that_another_program_reads_is_replaced_once_that_lets_go(on_windows, tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def held(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", held)
    write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").read_text() == "new" and not refusals


def test_loaded_tensors_do_not_map_their_file(tmp_path):
    save_tensors(path := tmp_path / "a.safetensors", {"a": torch.ones(4096)})
    tensors, _ = load_tensors(path)
    with path.open("r+b") as file:
        file.seek(-4, 2)
        file.write(bytes(4))
    assert tensors["a"].all()


def test_a_full_disk_is_known_by_the_systems_own_number():
    assert windows.system_error(112 if sys.platform == "win32" else 28, Path("a")).errno == errno.ENOSPC


@pytest.mark.skipif(sys.platform == "win32", reason="every path there is on a drive")
def test_under_wsl_a_drives_path_is_found_where_it_is_mounted(tiny_sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "IS_WSL", True)
    monkeypatch.setattr(windows, "_DRIVES_IN_WSL", tmp_path / "mnt")
    photos = tiny.pictures(tmp_path / "mnt" / "d" / "my dog")
    path = tiny_sweep(data={"path": "D:\\my dog"})
    assert {Path(example.path).parent for example in plan_of(path).dataset.training} == {photos}


@pytest.mark.parametrize(("share", "expected"), [(1.0, 6.5 / 8), (0.5, 0.5)])
def test_torch_is_held_to_the_free_part_of_a_card_that_would_spill(monkeypatch, share, expected):
    limits = []
    monkeypatch.setattr(spilling, "IS_WSL", True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (6 * 2**30, 8 * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 2**30)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: share)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda *given: limits.append(given))
    spilling.forbid_spilling(torch.device("cuda", 1))
    assert limits == [(expected, 1)]
