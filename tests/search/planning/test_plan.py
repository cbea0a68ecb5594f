"""From a file to a plan."""

import pytest

from tests.support.plans import plan_of


def test_all_mistakes_are_listed_at_once_with_their_lines(model, cli, tmp_path):
    lines = {
        f"model: {model('sd')}": "",
        "data:": "",
        "  path: nowhere": "doesn't exist",
        "train:": "",
        "  learning_rte: 1e-4": "Did you mean learning_rate?",
        "  network_dim: 8": "Did you mean lora_rank?",
        "  max_train_steps: 500": "search.max_images, which counts images",
        "  lora_rank: true": "should be a number",
        "  beta1: 0.9": "",
        "  beta1: 0.8": "duplicate of sweep.yaml:9",
        "  trials: 4": "belongs at search.trials",
        "space:": "",
        "  learning_rate: {loguniform: [-5, -2]}": "did you mean [1e-5, 1e-2]?",
        "  weight_decay: {uniform: [0.1, 0]}": "reversed",
        "  beta2: {uniform: [0.9, 1]}": "less than 1",
        "  mixed_precision: [fp16, bf16]": "can't be searched",
        "  batch_size: [1, 64]": "larger than search.min_images",
        "  lora_dropout: [0,05, 0,1]": "decimal point",
        "search: {min_images: 32}": "",
    }
    (tmp_path / "sweep.yaml").write_text("\n".join(lines))
    output = cli("run", "sweep.yaml", status=2).splitlines()
    expected = [(number, message) for number, message in enumerate(lines.values(), 1) if message]
    assert len(output) == len(expected), output
    for line, (number, message) in zip(output, expected, strict=True):
        assert line.startswith(f"sweep.yaml:{number}: ") and message in line


def test_the_default_budget_is_the_familys_and_fits_the_data_and_the_batch(sweep_file):
    path = sweep_file(search={"max_images": None, "min_images": None}, space={"batch_size": [1, 4]})
    budget = plan_of(path).budget
    assert (budget.max_images, budget.rungs) == (1600, [100, 400])
    many = plan_of(path, "data.path=builtin:digits")
    assert many.budget.max_images - 4 < many.dataset.epoch <= many.budget.max_images
    assert plan_of(path, "space.batch_size=[1, 576]").budget.rungs[0] == 576


def test_git_ignored_data_in_a_job_names_the_ignore_file(sweep_file, cli, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert ".gitignore" in cli("run", sweep_file(data={"path": "ignored"}), status=2)


def test_an_address_is_not_taken_for_a_folder(tiny_sweep, cli, tmp_path):
    path = tiny_sweep()
    assert "ftp://host/x is an address" in cli("check", path, "--results", "ftp://host/x", status=2)
    assert "data.path: https://host/x is an address" in cli(
        "check", path, "--set", "data.path=https://host/x", status=2
    )
    assert not list(tmp_path.glob("*:"))


def test_check_shows_captions_and_counts_those_that_are_cut(tiny_sweep, cli, tmp_path):
    path = tiny_sweep("sd3", data={"validation": 0})
    (tmp_path / "images" / "0.txt").write_text("a " * 75)  # with its start and end, exactly what CLIP reads
    (tmp_path / "images" / "1.txt").write_text("b " * 76)
    output = cli("check", path)
    assert "Caption 2.png: 'a sks toy'" in output and "1 caption will be cut at the 77 tokens" in output
    assert "reads: 1.png." in output and "256 tokens" not in output


@pytest.mark.parametrize(("before", "status"), [(73, 0), (74, 2)])
def test_a_placeholder_must_be_read_whole(tiny_sweep, cli, before, status):
    token = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "a", "num_vectors": 2}
    output = cli("check", tiny_sweep("sd", train=token, data={"prompt": "a " * before + "<toy> b c"}), status=status)
    assert ("Move it to the front" if status else "will be cut") in output
