"""Other trainers' files as people save, paste and type them."""

import re
import shutil
from pathlib import Path

import pytest

from search.trainers.editing import edited_command, edited_document
from search.trainers.imports import read_job
from tests.support import ROOT
from trainable.errors import InputError

SAMPLES = ROOT / "tests" / "fixtures" / "trainers"
# Each file that is saved anew, and the one that is imported.
SAVED = {
    "kohya.toml": "kohya.toml",
    "kohya-data.toml": "kohya.toml",
    "musubi.toml": "musubi.toml",
    "kohya_ss.json": "kohya_ss.json",
    "ai-toolkit.yaml": "ai-toolkit.yaml",
    "onetrainer.json": "onetrainer.json",
    "diffusers.sh": "diffusers.sh",
    "awkward/fluxgym/train.bat": "awkward/fluxgym/train.bat",
    "awkward/sample-prompts/prompts.txt": "awkward/sample-prompts/train.toml",
}
COMMAND = "python train_network.py --network_dim 8"
TOML = "network_dim = 8\n"
YAML = "job: extension\nconfig:\n  process:\n  - type: sd_trainer\n    network: {linear: 8}\n"


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def job_of(name, text):
    Path(name).write_bytes(text.encode())
    return read_job([Path(name)])


def outcome(name):
    job = read_job([Path(name)])
    return job.family.name, job.header, job.data, job.train, job.length, job.samples, job.notes, job.left_out


@pytest.mark.parametrize("name", SAVED)
def test_a_file_from_notepad_reads_as_a_clean_one(name):
    clean, text = outcome(SAVED[name]), Path(name).read_text()
    Path(name).write_text(text.replace("\n", " \n") + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert outcome(SAVED[name]) == clean

    Path(name).write_text(text, encoding="utf-16")
    with pytest.raises(InputError, match=f"{Path(name).name}.*isn't UTF-8"):
        outcome(SAVED[name])


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("musubi.toml", '"shift"'),
        ("musubi.toml", "networks.lora_qwen_image"),
        ("ai-toolkit.yaml", "sd_trainer"),
        ("onetrainer.json", '"LORA"'),
        ("onetrainer.json", "FLUX_DEV_1"),
        ("onetrainer.json", "LOGIT_NORMAL"),
        ("onetrainer.json", "NFLOAT_4"),
        ("onetrainer.json", '"blocks"'),
        ("awkward/fluxgym/train.bat", "flux_train_network.py"),
    ],
)
def test_the_letter_case_of_a_choice_changes_nothing(name, word):
    clean, text = outcome(name), Path(name).read_text()
    assert word in text
    Path(name).write_text(text.replace(word, word.swapcase()))
    assert outcome(name) == clean


def test_a_constant_schedule_has_no_warm_up_in_any_letter_case():
    job = job_of("a.toml", TOML + 'lr_scheduler = "Constant"\nlr_warmup_steps = 100')
    assert "warmup_images" not in job.train


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bat", "REM {0} --seed 1\n:: {0} --seed 2\n{0} --learning_rate 1e-4 --train_data_dir {1}"),
        ("a.bat", "echo don't close this\n{0} --learning_rate 1e-4 --train_data_dir {1}\necho it's done"),
        ("a.bat", "{0}^\n --learning_rate 1e-4^\n --train_data_dir {1}"),
        ("a.bat", 'SET Rate=1e-4\nset dir=D:\\bob\'s dog\n{0} --learning_rate %RATE% --train_data_dir "%Dir%"'),
        ("a.bat", '@set "RATE=1e-4"\nset DIR={1}\n{0} --learning_rate %RATE% --train_data_dir %DIR%'),
        ("a.cmd", "set FLAGS=--learning_rate 1e-4 ^\n --train_data_dir {1}\n{0} %FLAGS%"),
        ("a.ps1", "<#\n{0} --seed 1\n#>\n$Rate = 1e-4 # it's low\n{0} --learning_rate $rate --train_data_dir {1}"),
        ("a.ps1", "$env:DIR = {1}\n{0} --learning_rate 1e-4 `\n --train_data_dir $Env:DIR"),
        ("a.sh", '```bash\n$ {0}\u00a0--learning_rate 1e-4 \\ \n# --seed 1 \\\n --train_data_dir "D:/bob\'s dog"\n```'),
    ],
)
def test_a_command_is_read_as_its_own_shell_reads_it(name, text):
    job = job_of(name, text.format(COMMAND, '"D:\\bob\'s dog"').replace("\n", "\r\n"))
    assert (job.train["learning_rate"], job.data["path"]) == (1e-4, "D:/bob's dog")
    assert job.train["lora_rank"] == 8 and "seed" not in job.train


@pytest.mark.parametrize("line", ["wget https://example.com/train_network.py -nc", "echo train_network.py isn't here"])
def test_a_line_that_only_mentions_the_script_is_not_checked(line):
    assert job_of("a.sh", f"{line}\n{COMMAND}").train["lora_rank"] == 8


def test_a_new_flag_goes_into_the_command_and_not_into_a_comment():
    job = job_of("a.bat", f"REM {COMMAND}\n{COMMAND}\n")
    edited = edited_command(job.source, {"seed": 3}, job.settings)
    assert edited == f"REM {COMMAND}\r\npython train_network.py --seed 3 --network_dim 8\r\n"


def test_a_path_that_was_copied_with_its_quotes_loses_them():
    assert job_of("a.toml", TOML + "train_data_dir = '\"D:\\img\"'").data["path"] == "D:\\img"


@pytest.mark.parametrize("size", ["1024", '"1024,1024"', '"1024, 1024"', "[1024, 1024]"])
def test_a_training_file_may_give_its_size_in_any_of_kohyas_forms(size):
    job = job_of("a.toml", f"{TOML}resolution = {size}")
    assert (job.family.name, job.data["resolution"]) == ("sdxl", 1024)


@pytest.mark.filterwarnings("error")
def test_a_rate_without_a_point_is_kept_without_a_warning():
    assert "lr: 4e-4" in edited_document(Path("ai-toolkit.yaml"), lambda document: None)


def test_a_command_may_name_an_empty_config():
    Path("empty.toml").touch()
    assert job_of("a.sh", f"{COMMAND} --config_file empty.toml").train["lora_rank"] == 8


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("Learning-Rate = 1e-4", "Did you mean learning_rate?"),
        ('mixed_precision = "bf-16"', "bf-16 is neither bf16 nor fp16"),
    ],
)
def test_a_misspelling_gets_a_note(line, note):
    job = job_of("a.toml", TOML + line)
    assert note in " ".join(job.notes) and not job.left_out


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.sh", f"{COMMAND} \\\n --seed 1\n --learning_rate 1e-4", "the command ends before --learning_rate"),
        ("a.sh", f"{COMMAND} \\\n\n --learning_rate 1e-4", "the command ends before --learning_rate"),
        ("a.sh", f"{COMMAND} \\ # the rank\n --learning_rate 1e-4", "the command ends before --learning_rate"),
        ("a.bat", f"{COMMAND}\r\n --learning_rate 1e-4", "the command ends before --learning_rate"),
        ("a.sh", f"{COMMAND} --xformers \u2014learning_rate=1e-4", "two plain hyphens: --learning_rate"),
        ("a.sh", f"{COMMAND} --xformers -learning_rate 1e-4", "two plain hyphens: --learning_rate"),
        ("a.sh", f"{COMMAND} --train_data_dir=\u201cdog\u201d", "curly quotes"),
        ("a.sh", f'{COMMAND} --train_data_dir "my dog', 'a " that is never closed'),
        ("a.sh", f"{COMMAND} --train_data_dir my dog", "It has 2 values"),
        ("a.sh", f"{COMMAND} --learning_rate 0,0001", "without commas"),
        ("a.toml", TOML + 'train_data_dir = "D:\\train\\new"', "train_data_dir has a tab or a line break"),
        ("a.toml", TOML + 'train_data_dir = "C:\\Users"', "Write the path with /"),
        ("a.toml", TOML + "train_data_dir = \u201cdog\u201d", "curly quotes"),
        ("a.toml", TOML + "seed\u00a0= 1", "no-break space"),
        ("a.toml", TOML + "xformers = True", "in small letters"),
        ("a.toml", TOML + "learning_rate = 0,0001", "decimals with a point"),
        ("a.toml", TOML + TOML, "A key is there twice"),
        ("a.toml", f"```toml\n{TOML}```", "Delete the lines of ```"),
        ("a.toml", "\n", "a.toml: is empty"),
        ("a.toml.txt", TOML, "Rename it to a.toml"),
        ("a.json", '{"LoRA_type": "Standard",\n}', "Delete the comma"),
        ("a.json", '// mine\n{"LoRA_type": "Standard"}', "JSON takes no comments"),
        ("a.json", '{\n"train_data_dir": "D:\\img"}', "a.json:2: isn't valid JSON: Invalid \\escape. Write the path"),
        ("a.json", '{"base_model_name": "a/b"}', "its training_method isn't LORA"),
        (
            "a.yaml",
            YAML + "    train:\n      lr: 1e-4\n      lr: 4e-4",
            "a.yaml:8: config.process.0.train.lr: is a dup",
        ),
        ("a.yaml", YAML + '    datasets: [{folder_path: "D:\\a\\b"}]', "datasets.folder_path has a tab"),
        ("a.yaml", "", "a.yaml: is empty"),
    ],
)
def test_a_file_that_its_trainer_would_refuse_or_misread_is_refused_with_the_cause(name, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        job_of(name, text)
