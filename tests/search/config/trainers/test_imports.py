"""Other trainers' files. The expected values are worked out by hand from those trainers' rules."""

import re
import shutil

import pytest

from search.config.clashes import clashes
from search.config.reader import read_sweep_file
from search.config.rules import recipe_problems
from search.config.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS
from tests.support import ROOT

SOURCES = ROOT / "tests" / "fixtures" / "trainers"
KAIMING = {"lora_init": "kaiming"}
# For each set of files: its train section, its length, some of its data section, and what isn't carried over.
CASES = {
    "kohya.toml": (
        KAIMING
        | {"optimizer": "adamw_8bit", "learning_rate": 4e-4, "batch_size": 2, "beta2": 0.99, "weight_decay": 0.1}
        | {"lr_scheduler": "cosine", "warmup_images": 100, "lora_rank": 32, "lora_alpha": 16, "snr_gamma": 5}
        | {"lora_targets": UNET_BLOCKS + UNET_CONVOLUTIONS, "train_text_encoder": True, "text_encoder_lr": 5e-5}
        | {"mixed_precision": "bf16"},
        {"max_images": 1000},  # half of 500 steps of 2 × 2 are class images
        {"class_path": "/data/dogs", "class_prompt": "dog", "resolution": 1024, "aspect_buckets": True},
        ["multires_noise_iterations: 6", "datasets.subsets.shuffle_caption: true", "network_args rank_dropout: 0.1"],
    ),
    "musubi.toml musubi-data.toml": (
        KAIMING
        | {"learning_rate": 5e-5, "batch_size": 2, "lora_rank": 16, "lora_alpha": 1, "lora_targets": "attention+ff"}
        | {"weighting_scheme": "logit_normal", "flow_shift": 2.2, "quantize": "fp8"},
        {"epochs": 16},
        {"folders": [{"path": "/data/dog", "repeats": 3}], "resolution": 704},
        [],
    ),
    "kohya_ss.json": (
        KAIMING
        | {"optimizer": "prodigy", "learning_rate": 1, "batch_size": 2, "beta2": 0.99, "weight_decay": 0.05}
        | {"max_grad_norm": 0, "lr_scheduler": "cosine_with_restarts", "lr_num_cycles": 3, "warmup_share": 0.1}
        | {"lora_rank": 8, "lora_alpha": 1, "lora_targets": UNET_BLOCKS, "mixed_precision": "fp16"},
        {"epochs": 10},
        {"path": "D:\\img", "resolution": 768},
        ["clip_skip: 2", "debiased_estimation_loss: true"],
    ),
    "ai-toolkit.yaml": (
        KAIMING  # and alpha is the rank, whatever the file says
        | {"learning_rate": 4e-4, "batch_size": 2, "adam_epsilon": 1e-6, "ema_decay": 0.99, "lora_rank": 32}
        | {"lora_targets": "all-linear", "caption_dropout": 0.05, "weighting_scheme": "logit_normal", "flow_shift": 1}
        | {"mixed_precision": "bf16", "gradient_checkpointing": True, "quantize": "fp8"},
        {"max_images": 3000},
        {"path": "/data/dog", "trigger_word": "sks", "resolution": 1024},
        ["datasets.shuffle_tokens: true"],
    ),
    "onetrainer.json": (
        KAIMING
        | {"learning_rate": 3e-4, "batch_size": 4, "weight_decay": 0.02, "warmup_images": 400, "lora_rank": 16}
        | {"lora_alpha": 1, "lora_targets": "all-linear", "weighting_scheme": "logit_normal", "logit_mean": -0.5}
        | {"flow_shift": 1, "mixed_precision": "fp16", "gradient_checkpointing": True, "quantize": "nf4"},
        {"epochs": 100},
        {"folders": [{"path": "/data/dog", "repeats": 2}], "resolution": 512},
        ["concepts.image.enable_random_rotate: true"],
    ),
    "diffusers.sh": (
        {"batch_size": 2, "weight_decay": 1e-4, "lr_scheduler": "linear", "warmup_images": 1000, "lora_rank": 16}
        | {"lora_alpha": 4, "guidance_scale": 3.5, "mixed_precision": "bf16"},
        {"max_images": 1600},
        {"path": "/data/my dog", "prompt": 'a $5 "sks" dog', "resolution": 512},
        ["--max_sequence_length: 256"],
    ),
}


@pytest.fixture
def imported(cli, tmp_path):
    shutil.copytree(SOURCES, tmp_path, dirs_exist_ok=True)

    def run(*names):
        (tmp_path / "out.yaml").unlink(missing_ok=True)
        output = cli("import", *names, "--output", "out.yaml")
        file = read_sweep_file(tmp_path / "out.yaml")
        assert [*file.document.problems, *clashes(file), *recipe_problems(file)] == []
        return file, output

    return run


@pytest.mark.parametrize("names", CASES)
def test_the_baseline_is_that_trainers_recipe_and_the_rest_is_listed(imported, tmp_path, names):
    train, length, data, left_out = CASES[names]
    file, output = imported(*names.split())
    assert file.train.model_dump(exclude_defaults=True) == train
    assert length.items() <= dict(file.search).items()
    assert {key: file.data.model_dump(exclude_defaults=True)[key] for key in data} == data
    assert file.space["learning_rate"].holds(file.train.learning_rate)
    assert re.findall("^- (.*)", output.partition("Different here")[0], re.MULTILINE) == left_out
    assert all(f"# {line}\n" in file.document.text for line in output.splitlines()[1:-1])
    assert not re.search("hf_|0123456789", output + file.document.text) and not (tmp_path / "ran").exists()


def test_a_kohya_command_line_beats_the_config_that_it_names(imported, tmp_path):
    (tmp_path / "go.bat").write_text("python sdxl_train_network.py ^\r\n --config_file kohya --network_dim 8\r\n")
    (alone, _), (file, _) = imported("kohya.toml"), imported("go.bat")
    assert file.train == alone.train.model_copy(update={"lora_rank": 8}) and file.data == alone.data
    assert [(each.path, each.repeats) for each in file.data.folders] == [("/data/close-ups", 10), ("/data/outdoors", 1)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", 'A="--learning_rate 1e-4"\nB=(\n --train_data_dir "D:/my dog/"\n)\npython {} $A "${{B[@]}}"'),
        ("a.sh", 'A=1e-4\ndocker run x bash -c "cd a; python {} --learning_rate $A --train_data_dir \\"D:/my dog/\\""'),
        ("a.bat", 'set A=1e-4\npython {} --train_data_dir "D:\\my dog\\" ^\n --learning_rate=%A%'),
        ("a.ps1", '$a = "1e-4"\npython {} --train_data_dir "D:\\my dog\\" `\n --learning_rate=$a'),
    ],
)
def test_flags_are_found_wherever_a_shell_keeps_them(imported, tmp_path, name, text):
    (tmp_path / name).write_text(text.format("train_network.py --network_dim 8 --resolution 1024"))
    file, output = imported(name)
    assert (file.train.learning_rate, file.data.path) == (1e-4, "D:/my dog/") and "for SD 1.x" in output


@pytest.mark.parametrize(
    ("line", "expected", "said"),
    [
        (
            'optimizer_type = "DAdaptAdam"\nlearning_rate = 1',
            {"optimizer": "prodigy", "learning_rate": 1},
            "dadaptadam",
        ),
        ('optimizer_type = "SGDNesterov"\nlearning_rate = 1', {"optimizer": "adamw", "learning_rate": 1e-4}, "0.0001"),
        ('optimizer_type = "Adafactor"', {"learning_rate": 1e-4, "weight_decay": 0}, "relative steps"),
        ('optimizer_type = "AdamWScheduleFree"\nlr_scheduler = "cosine"', {"lr_scheduler": "constant"}, "left out"),
        ("network_dim = 100000", {"lora_rank": 4}, "lora_rank is left out"),
        ('lr_warmup_steps = 100\n"a\\nmodel: b" = 1', {"warmup_images": 0, "learning_rate": 2e-6}, "- a model: b"),
    ],
)
def test_what_has_no_equal_here_gets_the_nearest_and_a_word(imported, tmp_path, line, expected, said):
    (tmp_path / "a.toml").write_text(f'network_module = "networks.lora"\n{line}')
    file, output = imported("a.toml")
    assert expected.items() <= dict(file.train).items() and said in output


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", "[[datasets]]\nbatch_size = 1", "Give the training file with it"),
        ("a.toml", 'dit = "a"\nnetwork_module = "networks.lora_wan"', "trains 'lora_wan'"),
        ("a.toml", "learning_rate = 1e-6", "doesn't train a LoRA"),
        ("a.toml", 'network_dim = "many"', "network_dim should be a number"),
        ("a.toml", "network_dim = ", "isn't valid TOML"),
        ("a.json", "[1]", "holds no training recipe"),
        ("a.sh", "python train_network.py --network_dim $RANK", "holds $RANK, which the file doesn't set"),
        ("a.sh", 'A=()\ntest $B && A+=(--flip_aug)\npython train_network.py "${A[@]}"', "adds to A as it runs"),
        ("a.sh", "echo hello", "holds no command that runs"),
        ("a.sh", "A=aa\n" + "A=$A$A\n" * 40, "which is the limit"),
    ],
)
def test_what_cannot_be_imported_is_refused(cli, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert message in cli("import", name, "--output", "out.yaml", status=2) and not (tmp_path / "out.yaml").exists()
