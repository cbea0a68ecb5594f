"""Other trainers' files. The expected values are worked out by hand from those trainers' rules."""

import json
import re
import shutil

import pytest
from ruamel.yaml import YAML

from search.planning.clashes import clashes
from search.planning.rules import recipe_problems
from search.sweep_file.reader import read_sweep_file
from search.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS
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
        {"class_path": "/data/dogs", "class_prompt": "dog", "resolution": 1024, "aspect_buckets": True}
        | {"shuffle_tags": True, "keep_tags": 0},
        ["multires_noise_iterations: 6", "network_args rank_dropout: 0.1"],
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
        {"path": "/data/dog", "trigger_word": "sks", "resolution": 1024, "lower_resolutions": [512]}
        | {"shuffle_tags": True, "keep_tags": 0},
        [],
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
    (tmp_path / "go.bat").write_bytes(b"python sdxl_train_network.py ^\r\n --config_file kohya --network_dim 8\r\n")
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
        ('optimizer_type = "AdamWScheduleFree"\nlr_scheduler = "cosine"', {"lr_scheduler": "constant"}, ""),
        ('optimizer_args = ["betas=(9e-1,9.9e-1)"]', {"beta1": 0.9, "beta2": 0.99}, ""),
        ("cache_wisely = true\nnetwork_alpha = 0", {"lora_alpha": None}, "- cache_wisely: true"),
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
        ("a.toml", "learning_rate = 1e-6", "doesn't train a LoRA"),
        ("a.toml", 'network_dim = "many"', "network_dim should be a number"),
        ("a.toml", "network_dim = ", "isn't valid TOML"),
        ("a.toml", "network_dim = 4\nunet_lr = 0", "doesn't train the denoiser"),
        ("a.safetensors", "\0", "holds weights, and import reads a recipe"),
        ("a.sh", "A=" + "a" * 10**5 + "\n" + "echo $A\n" * 99, "its variables come to over"),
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


@pytest.mark.parametrize(
    ("name", "expected", "said"),
    [
        ("edit-recipes/qwen.yaml", {}, "later sources must lie in source2/"),
        ("edit-recipes/klein.yaml", {}, "the pairs must lie in source/ and target/"),
        ("edit-recipes/krea.yaml", {}, "the pairs must lie in source/ and target/"),
        ("fluxgym/train.bat", {"train.learning_rate": 8e-4, "train.max_grad_norm": 0, "search.epochs": 16}, ""),
        ("fluxgym/train.sh", {"train.optimizer": "adafactor", "train.lora_alpha": 1}, "Name the layers in train."),
        ("fluxgym/train-20g.sh", {"train.optimizer": "adamw_8bit"}, "sample_prompts: that file isn't here"),
        ("other-imports/conv.json", {}, "convolutions get the scale of 1 too, instead of 0.03125"),
        ("other-imports/flux.sh", {"train.lora_alpha": 4}, "Older copies of it use the rank"),
        ("other-imports/repeats.toml", {"data.folders": [{"path": "img", "prompt": None, "repeats": 10}]}, "in_json"),
        ("other-imports/epoch.sh", {"search.epochs": 50}, ""),
        ("schedule-free/free.toml", {"train.warmup_images": 100, "train.lr_scheduler": "constant"}, ""),
        ("zero-snr/train.toml", {}, "zero_terminal_snr: true isn't carried over"),
        (
            "sample-prompts/train.toml",
            {"samples.prompts": ["ohwx mug on a beach", "ohwx mug in snow"], "samples.steps": 28}
            | {"samples.negative_prompt": "blurry, low quality", "samples.guidance_scale": 5},
            "the options w, h and d are left out",
        ),
    ],
)
def test_an_awkward_file_is_read_as_its_trainer_reads_it(imported, name, expected, said):
    file, output = imported(f"awkward/{name}")
    for key, value in expected.items():
        section, _, key = key.partition(".")
        assert getattr(file, section).model_dump()[key] == value
    assert said in output and "nothing of the kind" not in output


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nested-toml/easy.toml", "nested tables"),
        ("text-encoder-only/gui.json", "by its unet_lr of 0, it doesn't train the denoiser"),
    ],
)
def test_a_recipe_that_would_become_another_is_refused_with_the_cause(cli, name, message):
    assert message in cli("import", SOURCES / "awkward" / name, "--output", "out.yaml", status=2)


def test_an_edit_recipe_for_a_model_that_takes_no_source_is_refused(cli, tmp_path):
    text = (SOURCES / "awkward" / "edit-recipes" / "krea.yaml").read_text()
    (tmp_path / "a.yaml").write_text(text.replace("krea2", "zimage"))
    assert "to edit source images" in cli("import", "a.yaml", "--output", "out.yaml", status=2)


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ('network_dim = 8\nnetwork_alpha = 4\nnetwork_args = ["algo=lokr", "factor=4"]', (8, 4, 4)),
        ('network_dim = 100000\nnetwork_args = ["algo=LoKr", "factor=-1", "conv_dim=100000"]', (4096, None, None)),
    ],
)
def test_a_lokr_stays_one(imported, tmp_path, network, expected):
    (tmp_path / "a.toml").write_text(f'network_module = "lycoris.kohya"\n{network}')
    file, output = imported(tmp_path / "a.toml")
    train = file.train
    assert train.lora_variant == "lokr" and (train.lora_rank, train.lora_alpha, train.lokr_factor) == expected
    assert "takes the place of" not in output and "lora_rank" not in file.space


def test_two_subsets_on_one_folder_both_count(imported, tmp_path):
    subsets = "".join(f'[[datasets.subsets]]\nimage_dir = "a"\nnum_repeats = {count}\n' for count in (2, 3))
    (tmp_path / "a.toml").write_text(f"network_dim = 4\n[[datasets]]\n{subsets}")
    assert [(folder.path, folder.repeats) for folder in imported("a.toml")[0].data.folders] == [("a", 5)]


@pytest.mark.parametrize(
    ("changes", "length", "cycles"),
    [
        ({}, ("epochs", 10), 3),
        ({"lr_scheduler_num_cycles": "", "dataset_config": "gone.toml"}, ("max_images", 3200), 10),
    ],
)
def test_kohya_ss_fills_its_blanks_as_it_does_itself(imported, tmp_path, changes, length, cycles):
    values = json.loads((tmp_path / "kohya_ss.json").read_text()) | changes | {"sample_prompts": "a dog --s 9\na cat"}
    (tmp_path / "kohya_ss.json").write_text(json.dumps(values))
    file, _ = imported("kohya_ss.json")
    assert length in dict(file.search).items() and file.train.lr_num_cycles == cycles
    assert (file.samples.prompts, file.samples.steps) == (["a dog", "a cat"], 9)


def test_ai_toolkits_prompts_come_with_their_guidance_and_the_trigger_word(imported, tmp_path):
    job = YAML().load(tmp_path / "ai-toolkit.yaml")
    samples = [{"prompt": "[trigger] on a beach"}, {"prompt": "a bear in the snow --seed 3"}]
    job["config"]["process"][0]["sample"] = {"samples": samples, "guidance_scale": 4, "neg": "blurry"}
    YAML().dump(job, tmp_path / "ai-toolkit.yaml")
    file, output = imported("ai-toolkit.yaml")
    assert (file.samples.prompts, file.samples.guidance_scale) == (["sks on a beach", "a bear in the snow"], 4)
    assert "negative_prompt is left out" in output and "see that each asks for your subject" in output


def test_wan_from_musubi_tuner(imported, tmp_path):
    flags = "--task i2v-A14B --dit low.safetensors --dit_high_noise high.safetensors --dataset_config data.toml"
    flags += " --network_module networks.lora_wan --network_dim 32 --timestep_sampling shift --discrete_flow_shift 5"
    (tmp_path / "a.sh").write_text(f"accelerate launch wan_train_network.py {flags}")
    videos = 'video_directory = "/clips"\ntarget_frames = [1, 25, 45]\nframe_extraction = "head"'
    (tmp_path / "data.toml").write_text(f"[general]\nresolution = [832, 480]\n[[datasets]]\n{videos}")
    file, output = imported("a.sh")
    assert file.header.model == "Wan-AI/Wan2.2-I2V-A14B-Diffusers" and "cut into pieces" in output
    assert (file.data.path, file.data.frames, file.data.resolution) == ("/clips", 25, 640)
    assert (file.train.flow_shift, file.train.weighting_scheme, file.train.lora_alpha) == (5, "logit_normal", 1)


def test_wan_from_ai_toolkit(imported, tmp_path):
    process = {"type": "sd_trainer", "model": {"arch": "wan21", "name_or_path": "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"}}
    process |= {
        "network": {"linear": 32},
        "datasets": [{"folder_path": "/clips", "num_frames": 40, "resolution": [632]}],
    }
    (tmp_path / "a.yaml").write_text(json.dumps({"job": "extension", "config": {"process": [process]}}))
    file, _ = imported("a.yaml")
    assert (file.header.model[-14:], file.data.frames, file.data.resolution) == ("1.3B-Diffusers", 37, 640)


def kohya_datasets(*datasets):
    tables = (
        f'[[datasets]]\nresolution = {side}\n[[datasets.subsets]]\nimage_dir = "{name}"\n' for name, side in datasets
    )
    return 'pretrained_model_name_or_path = "a/b"\nnetwork_module = "networks.lora"\nmax_train_epochs = 2\n' + "".join(
        tables
    )


def test_one_folder_at_several_sizes_is_trained_at_each_for_as_long(imported, tmp_path):
    (tmp_path / "a.toml").write_text(kohya_datasets(("dog", 768), ("dog", 512), ("dog", [640, 640])))
    file, output = imported("a.toml")
    assert (file.data.resolution, file.data.lower_resolutions) == (768, [512, 640]) and "resolution:" not in output
    assert [(each.path, each.repeats) for each in file.data.folders] == [("dog", 3)] and file.search.epochs == 2


def test_folders_at_sizes_of_their_own_are_not_taken_for_that(imported, tmp_path):
    (tmp_path / "a.toml").write_text(kohya_datasets(("dog", 768), ("cat", 512)))
    file, output = imported("a.toml")
    assert file.data.lower_resolutions == [] and "resolution: 768 is used for all the data" in output


def test_onetrainer_keeps_one_tag_unless_it_says_otherwise(imported, tmp_path):
    config = json.loads((tmp_path / "onetrainer.json").read_text()) | {"resolution": "512,768"}
    config["concepts"] = [{"path": "dog", "text": {"enable_tag_shuffling": True, "tag_delimiter": ";"}}]
    (tmp_path / "onetrainer.json").write_text(json.dumps(config))
    file, output = imported("onetrainer.json")
    assert (file.data.shuffle_tags, file.data.keep_tags, file.data.lower_resolutions) == (True, 1, [512])
    assert "only commas part the tags" in output


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", 'dit = "hunyuan.safetensors"\nnetwork_module = "networks.lora_hv"'),
        ("a.sh", "python wan_train_network.py --dit hunyuan.safetensors --task flf2v-14B --network_dim 4"),
    ],
)
def test_a_family_that_we_lack_keeps_its_own_model_and_is_offered_for_watching(tmp_path, cli, name, text):
    (tmp_path / name).write_text(text)
    assert "diffsweep watch out.yaml" in cli("import", name, "--output", "out.yaml")
    assert "model: hunyuan.safetensors" in (tmp_path / "out.yaml").read_text()


def ai_toolkit_job(folder, model, **sections):
    process = {"type": "sd_trainer", "model": model, "network": {"linear": 32}, "datasets": [{"folder_path": "/a"}]}
    (folder / "a.yaml").write_text(json.dumps({"job": "extension", "config": {"process": [process | sections]}}))
    return "a.yaml"


@pytest.mark.parametrize(("arch", "theirs", "ours"), [("zimage:turbo", 1, 0), ("krea2", 4, 3), ("flux", 4, 4)])
def test_guidance_keeps_its_meaning(imported, tmp_path, arch, theirs, ours):
    sample = {"prompts": ["sks on a beach"], "guidance_scale": theirs}
    file, output = imported(ai_toolkit_job(tmp_path, {"arch": arch, "name_or_path": "a/b"}, sample=sample))
    assert file.samples.guidance_scale == ours and ("where 0 means no guidance" in output) == (ours != theirs)


def test_ai_toolkits_older_accumulation_is_a_batch_size_and_its_steps_count_single_batches(imported, tmp_path):
    train = {"batch_size": 2, "gradient_accumulation_steps": 4, "steps": 1000}
    file, _ = imported(ai_toolkit_job(tmp_path, {"arch": "flux", "name_or_path": "a/b"}, train=train))
    assert (file.train.batch_size, file.search.max_images) == (8, 2000)


def test_a_repository_of_transformers_alone_gives_way_to_the_whole_model(imported, tmp_path):
    model = {"arch": "wan22_14b", "name_or_path": "ai-toolkit/Wan2.2-T2V-A14B-Diffusers-bf16"}
    file, output = imported(ai_toolkit_job(tmp_path, model))
    assert file.header.model == "Wan-AI/Wan2.2-T2V-A14B-Diffusers" and "lacks a text encoder and a VAE" in output


def test_a_folder_that_musubi_tuner_names_for_its_photos_and_for_its_clips_counts_once(imported, tmp_path):
    flags = "--task t2v-1.3B --dit a.safetensors --dataset_config data.toml --network_module networks.lora_wan"
    (tmp_path / "a.sh").write_text(f"accelerate launch wan_train_network.py {flags} --max_train_epochs 20")
    datasets = '[[datasets]]\nimage_directory = "/mixed"\n[[datasets]]\nvideo_directory = "/mixed"\nmax_frames = 81'
    (tmp_path / "data.toml").write_text(f"[general]\nresolution = [640, 640]\n{datasets}")
    file, output = imported("a.sh")
    assert (file.data.path, file.search.epochs) == ("/mixed", 20) and "Set data.frames" in output
