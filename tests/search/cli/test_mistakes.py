"""What a newcomer types by mistake gets a message that names the cause."""

import pytest

pytestmark = pytest.mark.usefixtures("no_charts")


def test_a_name_for_a_file_a_file_for_a_name_and_a_shorter_length(sweep_file, cli):
    cli("train", sweep_file(samples={"count": 0}, search={"min_images": None, "max_images": 32}))
    assert "Did you mean sweep.yaml?" in cli("run", "sweep", status=2)
    assert "not its file: write sweep." in cli("status", "sweep.yaml", status=2)
    shorter = ["check", "sweep.yaml", "--set", "search.max_images=4"]
    assert "search.max_images: sweep has already run at a greater length" in cli(*shorter, status=2)
    assert "No mistakes" in cli(*shorter, "--set", "name=shorter")


def test_a_key_that_is_refused_can_be_removed_from_the_command_line(cli):
    cli("init", "builtin:toybox", "builtin:cat", "--prompt", "a sks cat")
    lokr = ["--set=train.lora_variant=lokr", "--set=train.lora_targets=attention", "--set=space.lora_targets="]
    assert "train.lora_init: only applies" in cli("check", "cat.yaml", *lokr, status=2)
    assert "No mistakes" in cli("check", "cat.yaml", *lokr, "--set=train.lora_init=")
