"""A LoRA that its trainer saves again while it is being read."""

import os

import pytest

from tests.support.rankings import write_lora
from trainable.errors import InputError
from trainable.formats import lora_file


@pytest.mark.parametrize(("bytes_written", "cause"), [(0, "still being written"), (None, "written to while")])
def test_it_is_refused_and_the_process_lives(tmp_path, monkeypatch, bytes_written, cause):
    path, later = tmp_path / "dog.safetensors", tmp_path / "later.safetensors"
    write_lora(path, 1), write_lora(later, 2)
    os.utime(path, (0, 0))
    keys_by_layer = lora_file._keys_by_layer

    def once_its_header_is_read(keys):
        path.write_bytes(later.read_bytes()[:bytes_written])
        return keys_by_layer(keys)

    monkeypatch.setattr(lora_file, "_keys_by_layer", once_its_header_is_read)
    with pytest.raises(InputError, match=cause):
        lora_file.read_lora(path)
