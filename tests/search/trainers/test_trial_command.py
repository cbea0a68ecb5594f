"""What a trial's trainer is given, and what `check` refuses of a command."""

import shutil
import tomllib
from pathlib import Path

import pytest
import yaml

from search.driver import make_plan
from search.sweep_file.command_words import filled_in
from search.sweep_file.reader import read_sweep_file
from search.trainers.trial_command import TrainerCommand
from tests.support import tiny
from tests.support.other_trainers import FLAGS, PROMPTS, by_brightness, launches, scripted_command
from tests.support.sweeps import rows

FIXTURES = Path(__file__).parents[2] / "fixtures/trainers"
OUT, SCRATCH = Path("/out"), Path("/scratch")
KOHYA = """
pretrained_model_name_or_path = "model.ckpt"
network_module = "networks.{module}"
train_data_dir = "photos"
resolution = "16,16"
network_dim = 8
learning_rate = 1e-4
max_train_epochs = 6
output_dir = "mine"
output_name = "dog"
save_every_n_epochs = 1
sample_every_n_epochs = 1
save_last_n_steps = 5
sample_prompts = "prompts.txt"
huggingface_repo_id = "me/dog"
huggingface_token = "hf_aaaaaaaaaaaaaaaaaaaaaaaa"
min_bucket_reso = 8  # mine
"""


@pytest.fixture
def imported(tmp_path, cli, monkeypatch):
    """Imports a kohya config, and uncomments the one line that `import` offers."""

    def import_it(module="lora"):
        tiny.pictures(tmp_path / "photos/1_a sks toy")
        (tmp_path / "dog.toml").write_text(KOHYA.format(module=module))
        (tmp_path / "prompts.txt").write_text("".join(f"{each} --w 24 --h 16 --l 3 --s 2 --d 9\n" for each in PROMPTS))
        cli("import", "dog.toml", "--output", "dog.yaml")
        text = (tmp_path / "dog.yaml").read_text().replace("# trainer: ", "trainer: ")
        (tmp_path / "dog.yaml").write_text(text.replace("pictures  #", f"{by_brightness(tmp_path, monkeypatch)}  #"))
        return tmp_path / "dog.yaml"

    return import_it


def launch_of(path, *overrides, **values):
    plan = make_plan(read_sweep_file(path, overrides), path.parent / "results")
    return TrainerCommand.of(plan).launch(plan.recipe_with(values), OUT, SCRATCH)


@pytest.mark.parametrize("module", ["lora", "lora_lumina"])
def test_a_trials_config_is_the_users_with_its_values_and_its_own_folder(imported, module):
    words, files, steps_apart = launch_of(imported(module), learning_rate=5e-4, batch_size=2, lora_rank=32, beta2=0.99)
    assert words[-2:] == ["--config_file", str(SCRATCH / "trial.toml")]
    config = tomllib.loads(text := files[SCRATCH / "trial.toml"])
    assert (config["learning_rate"], config["train_batch_size"], config["network_dim"]) == (5e-4, 2, 32)
    assert config["optimizer_args"] == ["betas=(0.9, 0.99)"] and config["network_module"] == f"networks.{module}"
    assert config["save_every_n_steps"] == config["sample_every_n_steps"] == steps_apart
    assert config["max_train_steps"] == 3 * steps_apart and config["output_dir"] == str(OUT) and "# mine" in text
    assert not {"max_train_epochs", "sample_every_n_epochs", "save_last_n_steps", "huggingface_repo_id"} & set(config)
    assert files[Path(config["sample_prompts"])].startswith(f"{PROMPTS[0]} --w 24 --h 16 --l 3 --s 2 --d 1\n")


def test_ai_toolkit_gets_its_job_file_in_the_same_way(tmp_path, cli):
    tiny.pictures(tmp_path / "photos")
    shutil.copy(FIXTURES / "ai-toolkit.yaml", tmp_path)
    cli("import", "ai-toolkit.yaml", "--output", "dog.yaml")
    edits = ["trainer.command=python run.py {config}", "trainer.final_round=false", "data.path=photos"]
    edits += ["data.folders=[]", "data.prompt=a toy", "samples.prompts=[a toy]", "samples.count=2"]
    _, files, steps_apart = launch_of(tmp_path / "dog.yaml", *edits, learning_rate=5e-4, lora_rank=4)
    [process] = yaml.safe_load(files[SCRATCH / "trial.yaml"])["config"]["process"]
    assert (process["train"]["lr"], process["network"]["linear"], process["training_folder"]) == (5e-4, 4, str(OUT))
    assert process["save"]["save_every"] == process["sample"]["sample_every"] == process["train"]["steps"] / 3
    assert process["save"]["save_every"] == steps_apart and not process["save"]["push_to_hub"]
    assert "hf_abc" not in files[SCRATCH / "trial.yaml"]
    assert [sample["seed"] for sample in process["sample"]["samples"]] == [1, 2]


def test_check_shows_the_first_command_and_a_run_leaves_no_token_behind(imported, tmp_path, cli):
    flag = f"trainer.command={scripted_command(tmp_path, '--config_file {config}')}"
    assert f"--config_file {Path('TEMP/trial.toml')}" in cli("check", imported(), "--set", flag)
    assert not launches(tmp_path) and not (tmp_path / "results/dog").exists()

    cli("train", "dog.yaml", "--set", flag)
    assert rows(tmp_path / "results/dog")[0]["status"] == "completed"
    assert not Path(launches(tmp_path)[0]["arguments"][-1]).exists() and not (tmp_path / "mine").exists()
    assert not any(b"hf_aaaa" in path.read_bytes() for path in (tmp_path / "results").rglob("*") if path.is_file())

    cli("export", "dog", "--format", "kohya-config", "--output", "winner.toml")
    assert tomllib.loads((tmp_path / "winner.toml").read_text())["output_dir"] == "mine"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("space.ema_decay=[0.9, 0.99]", "space.ema_decay: the trainer's config would be the same"),
        (f"trainer.command=train {FLAGS}", "space.lora_rank: the trainer would never see it. Put {lora_rank} in"),
        ("trainer.command=train --to {output}", "needs {config}, or else {steps} for how long to train and {save_"),
        ("trainer.command=train {config} {rate}", "has {rate}. It can have {output}"),
        ("trainer.command=train {config} {snr_gamma}", "some trial has no value for that"),
        ("trainer.command=cd x && train {config}", "has &&, and no shell runs it"),
        ("trainer.command=train {config} > log", "has >, and no shell runs it"),
        ("trainer.command=A=1 train {config}", "Put `env` before A=1"),
        ("trainer.command=$HOME/train {config}", "has $HOME, and no shell fills that in"),
        ("trainer.command=train 'a {config}", "a quote that is never closed"),
        ("trainer.command=env HF_TOKEN=$HF_TOKEN train {config}", "Export it as a variable"),
        ("trainer.command=train {config} --wandb_api_key 123", "holds a token or a key"),
        ("trainer.folder=nowhere", "is no folder"),
        ("imported_from=gone.toml", "is needed for {config}"),
        ("search.objective=loss", "must be pictures"),
        ("resources.workers_per_trial=2", "must be 1 for trainer.command"),
    ],
)
def test_check_refuses_a_command_that_cant_do_the_sweep(imported, cli, edit, message):
    assert message in cli("check", imported(), "--set", edit, status=2)


def test_a_secret_in_a_command_isnt_printed_and_repeats_need_a_seed(imported, cli):
    assert "hf_aaa" not in cli("check", imported(), "--set", f"trainer.command=x {{config}} hf_{'a' * 30}", status=2)
    edits = ["--set", f"trainer.command=x {FLAGS}", "--set", "space=", "--set", "search.confirm=1"]
    assert "Put {seed} in trainer.command" in cli("check", "dog.yaml", *edits, status=2)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("came.toml", KOHYA.format(module="lora") + "optimizer_type = 'CAME'", "nothing like that file's optimizer"),
        ("run.sh", "rm -r mine\npython train_network.py --network_dim 4 --train_data_dir photos", "never run"),
    ],
)
def test_a_file_that_cant_be_a_trials_config_is_neither_offered_nor_taken(imported, tmp_path, cli, name, text, cause):
    imported()
    (tmp_path / name).write_text(text)
    cli("import", name, "--output", "other.yaml")
    assert "trainer:" not in (tmp_path / "other.yaml").read_text()
    assert cause in cli("check", "dog.yaml", "--set", f"imported_from={name}", status=2)


def test_each_dataset_keeps_its_batch_in_proportion(imported, tmp_path):
    sets = "".join(
        f"[[datasets]]\nbatch_size = {size}\n[[datasets.subsets]]\nimage_dir = 'photos'\n" for size in (4, 1)
    )
    (tmp_path / "data.toml").write_text(sets)
    path = imported()
    (tmp_path / "dog.toml").write_text(KOHYA.format(module="lora") + "dataset_config = 'data.toml'")
    for batch, expected in ((4, [4, 1]), (8, [8, 2])):
        written = tomllib.loads(launch_of(path, batch_size=batch).files[SCRATCH / "trial.dataset.toml"])
        assert [dataset["batch_size"] for dataset in written["datasets"]] == expected


def test_import_offers_no_stock_prompts_or_model_in_the_place_of_the_trainers_own(tmp_path, cli):
    text = "dit = 'mine.safetensors'\nnetwork_module = 'networks.lora_qwen_image'\nsample_prompts = 'gone.txt'\n"
    (tmp_path / "musubi.toml").write_text(f"{text}[[datasets]]\nimage_directory = 'a'\nclass_tokens = 'sks dog'")
    cli("import", "musubi.toml", "--output", "dog.yaml")
    written = (tmp_path / "dog.yaml").read_text()
    assert "prompts" not in yaml.safe_load(written)["samples"] and "final_round: false}" in written


def test_a_command_is_split_before_it_is_filled_in():
    command = 'C:\\py\\python.exe "my script.py" \\\n --out={output} --json \'{"a": 1}\' --on {amsgrad} {lora_targets}'
    values = {"output": "a b/{steps}; c", "amsgrad": True, "lora_targets": ["q", "k"]}
    words = ["C:\\py\\python.exe", "my script.py", "--out=a b/{steps}; c", "--json", '{"a": 1}', "--on", "true", "q,k"]
    assert filled_in(command, values) == words
