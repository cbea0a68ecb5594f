"""A winner as another trainer's config, and back."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import torch
import yaml

from search.sweep_file.reader import read_sweep_file
from search.trainers.imports import as_sweep, read_job
from search.trainers.job import UNET_BLOCKS, TrainingJob
from search.trainers.rate_conversion import with_start
from search.trainers.writing import CONFIG_FORMATS
from tests.search.trainers.test_imports import SOURCES
from tests.support import tiny
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.registry.families import FAMILIES
from trainable.windows import IS_WINDOWS

pytestmark = pytest.mark.usefixtures("no_charts")

OWN_FORMATS = {
    "kohya.toml": "kohya-config",
    "musubi.toml": "kohya-config",
    "kohya_ss.json": "kohya-config",
    "ai-toolkit.yaml": "ai-toolkit",
    "diffusers.sh": "diffusers-command",
}


def same_terms(file):
    return file.train.resolved(0).model_copy(update={"warmup_share": 0, "warmup_images": file.train.warmup_of(20)})


@pytest.mark.parametrize("name", OWN_FORMATS)
@pytest.mark.slow
def test_import_export_and_import_again_gives_the_same_recipe(cli, sweep_file, model, tmp_path, name):
    cli("import", SOURCES / name, "--output", "first.yaml")
    first, family = read_sweep_file(tmp_path / "first.yaml"), read_job([SOURCES / name]).family.name
    sweep_file(family)
    small = {
        "model": model(family),
        "base_model": "",
        "data.path": "images",
        "data.folders": [],
        "data.prompt": "a dog",
    }
    small |= {"data.resolution": 16, "search.epochs": "", "search.max_images": 20, "search.objective": "loss"}
    small |= {"data.resolution": 32, "data.lower_resolutions": [16]} if first.data.lower_resolutions else {}
    small |= {
        "samples.prompts": [],
        "samples.count": 0,
        "search.noise_levels": 1,
        "train.mixed_precision": "no",
        "space": "",
        "imported_from": [],
    }
    small |= {"train.warmup_images": 4} if first.train.warmup_images else {}
    small |= {"data.class_path": tiny.pictures(tmp_path / "dogs", 2, seed=1)} if first.data.class_path else {}
    overrides = [f"{key}={value}" for key, value in small.items()]
    cli("train", "first.yaml", *(word for each in overrides for word in ("--set", each)))
    file = "home" + CONFIG_FORMATS[OWN_FORMATS[name]].endings[0]
    output = cli("export", "first", "--format", OWN_FORMATS[name], "--output", file)
    cli("import", file, "--output", "again.yaml")
    trained, again = read_sweep_file(tmp_path / "first.yaml", overrides), read_sweep_file(tmp_path / "again.yaml")
    assert same_terms(again) == same_terms(trained) and " here, and " not in output
    assert all(getattr(again.data, key) == getattr(trained.data, key) for key in ("lower_resolutions", "shuffle_tags"))
    assert again.data.class_prompt == first.data.class_prompt and again.data.trigger_word == first.data.trigger_word
    assert "exists already" in cli("export", "first", "--format", OWN_FORMATS[name], "--output", file, status=2)


@pytest.mark.parametrize("format", CONFIG_FORMATS)
def test_every_family_is_read_back_as_itself_or_refused(tmp_path, format):
    writer, ending = CONFIG_FORMATS[format], CONFIG_FORMATS[format].endings[0]
    refused = []
    for name, family in FAMILIES.items():
        if family.frames_a_second:  # which `export` refuses before it comes to a writer
            continue
        job = TrainingJob("", family, {"name": "a", "model": "a/b"}, length={"max_images": 8}, layers=["to_q"])
        job.data = job.usual.data.model_dump() | {"folders": [{"path": "a", "repeats": 1}], "resolution": 512}
        try:
            files = writer.write(job, job.usual.train.model_copy(update={"flow_shift": 1}), tmp_path / f"a{ending}")
        except InputError:
            refused.append(name)
            continue
        for path, text in files.items():
            path.write_text(text)
        back = read_job([tmp_path / f"a{ending}"])
        assert back.family is family and as_sweep(back).search.max_images == 8
    lacking = {".toml": {"anima"}, ".yaml": set(), ".sh": {"anima", "qwen_edit", "qwen_edit_plus"}}[ending]
    assert set(refused) == {"ddpm", "qwen_image21", "flux3_klein", "flux2_klein_edit", "krea2_edit", "edit"} | lacking


def test_what_keeps_a_rate_from_carrying_over_is_named_and_text_stays_text(cli, sweep_file, tmp_path):
    prompt = "a 'sks' \"toy\" $(touch ran) \\ é"
    train = {"learning_rate": 1e-5, "lora_alpha": 2, "lr_scheduler": "linear"}
    cli("train", sweep_file("sd", train=train, data={"prompt": prompt}, samples={"count": 0}))
    kohya, toolkit, script = (
        cli("export", "sweep", "--format", format, "--output", f"a{trainer.endings[0]}")
        for format, trainer in CONFIG_FORMATS.items()
    )
    assert "to make up for a kaiming start and its other layers, it has the rate" in kohya
    assert "lora_targets is the default here" in kohya and "lora_targets" not in toolkit + script
    assert "lr_scheduler is linear here, and constant in ai-toolkit." in toolkit
    assert "to make up for that trainer's alpha, it has the rate 5.95e-06 for 1e-05, and alpha 4 for 2" in script

    [subset] = tomllib.loads((tmp_path / "a.dataset.toml").read_text("utf-8"))["datasets"][0]["subsets"]
    [process] = yaml.safe_load((tmp_path / "a.yaml").read_text("utf-8"))["config"]["process"]
    assert (
        subset["class_tokens"] == process["datasets"][0]["default_caption"] == prompt and process["train"]["lr"] < 1e-5
    )
    if not IS_WINDOWS:  # which has no sh
        echo = 'accelerate() { printf "%s\\n" "$@"; }; . ./a.sh'
        words = subprocess.check_output(["sh", "-c", echo], cwd=tmp_path, text=True).splitlines()
        assert f"--instance_prompt={prompt}" in words and not (tmp_path / "ran").exists()
    assert "should end in .toml" in cli("export", "sweep", "--format", "kohya-config", "--output", "b.json", status=2)


WINNER = {"learning_rate": 0.002, "batch_size": 3, "lora_rank": 2, "beta1": 0.85}


@pytest.mark.parametrize(
    ("name", "format", "kept"),
    [
        ("kohya.toml", "kohya-config", ["[anything]", "multires_noise_iterations = 6", "rank_dropout=0.1", "xformers"]),
        ("musubi.toml", "kohya-config", []),
        ("kohya_ss.json", "kohya-config", ['"clip_skip": "2"', "--debiased_estimation_loss", "safeguard_warmup=True"]),
        ("awkward/fluxgym/train-20g.sh", "kohya-config", ["--sample_every_n_steps", "--t5xxl"]),
        ("awkward/fluxgym/train.bat", "kohya-config", ["train_blocks=single", "E:\\gym\\models"]),
        ("ai-toolkit.yaml", "ai-toolkit", ["shuffle_tokens: true"]),
        ("diffusers.sh", "diffusers-command", ["max_sequence_length"]),
    ],
)
@pytest.mark.slow
def test_an_imported_sweep_goes_home_as_the_users_own_file(cli, sweep_file, model, tmp_path, name, format, kept):
    cli("import", SOURCES / name, "--output", "first.yaml")
    before = read_job([SOURCES / name])
    sweep_file(before.family.name)
    winner = {key: value for key, value in WINNER.items() if key not in as_sweep(before).train.optimizer_spec.ignores}
    winner |= {"learning_rate": 2} if before.train.get("optimizer") == "prodigy" else {}
    winner |= {"batch_size": 6} if name == "diffusers.sh" else {}  # which has two GPUs
    small = {"model": model(before.family.name), "base_model": "", "data.path": "images", "data.folders": []}
    small |= {"data.prompt": "a dog", "data.resolution": 16, "search.epochs": "", "search.max_images": 12, "space": ""}
    small |= {"search.objective": "loss", "samples.count": 0, "search.noise_levels": 1, "train.mixed_precision": "no"}
    small |= {f"train.{key}": value for key, value in winner.items()} | {"data.lower_resolutions": []}
    small |= {"train.warmup_images": 3} if before.train.get("warmup_images") else {}
    small |= {"data.class_path": tiny.pictures(tmp_path / "dogs", 2, seed=1)} if "class_path" in before.data else {}
    cli("train", "first.yaml", *(f"--set={key}={value}" for key, value in small.items()))

    home = tmp_path / f"home{Path(name).suffix}"
    said = cli("export", "first", "--format", format, "--output", home)
    after = read_job([home])
    assert winner.items() <= dict(as_sweep(after).train).items() and after.length["max_images"] <= 12
    assert (after.left_out, after.header, after.data) == (before.left_out, before.header, before.data)
    assert all(text in home.read_text() for text in kept) and "it keeps its own model" in said
    assert ("-tuned" in home.read_text()) == (name != "diffusers.sh")  # whose output_dir is a command
    assert re.findall(r"Warning: (\S+) is .* here, and", said) in (
        ["data.resolution", "data.lower_resolutions"],
        ["data.resolution"],
        [],
    )


def test_where_the_imported_file_is_gone_the_export_says_what_it_lacks(cli, sweep_file):
    cli("train", sweep_file("sd", imported_from=["gone.toml"], samples={"count": 0}))
    said = cli("export", "sweep", "--format", "kohya-config", "--output", "a.toml")
    assert "it has only the recipe, since the imported file can't be used" in said and "gone.toml" in said


def test_folders_of_class_images_held_out_images_and_results_are_not_exported_as_the_subject(cli, sweep_file, tmp_path):
    tiny.pictures(tmp_path / "dogs", 2, seed=1), tiny.pictures(tmp_path / "later", 2, seed=2)
    data = {"path": ".", "class_path": "dogs", "class_prompt": "a dog", "num_class_images": 2, "validation": "later"}
    cli("train", sweep_file("sd", data=data, samples={"count": 1, "steps": 1}))
    cli("export", "sweep", "--format", "kohya-config", "--output", "a.toml")
    subsets = tomllib.loads((tmp_path / "a.dataset.toml").read_text())["datasets"][0]["subsets"]
    assert [(Path(one["image_dir"]).name, "is_reg" in one) for one in subsets] == [("images", False), ("dogs", True)]
    shutil.copy(tmp_path / "images" / "0.png", tmp_path)  # so that the top folder, with the results in it, is listed
    assert "would train on all that is under" in cli(
        "export", "sweep", "--format", "ai-toolkit", "--output", "a.yaml", status=2
    )


def test_a_recipe_that_is_converted_to_another_start_trains_the_same_product():
    """One layer under AdamW, from the same draw at each start's spread."""

    def trained(recipe, width=64):
        torch.manual_seed(0)
        spread = {"gaussian": 1 / recipe.lora_rank, "kaiming": (3 * width) ** -0.5}[recipe.lora_init]
        down, up = spread * torch.randn(recipe.lora_rank, width), torch.zeros(8, recipe.lora_rank)
        wanted = torch.randn(8, width)
        optimizer = torch.optim.AdamW(
            [down.requires_grad_(), up.requires_grad_()], recipe.learning_rate, weight_decay=recipe.weight_decay
        )
        for _ in range(30):
            optimizer.zero_grad()
            (recipe.lora_scale * up @ down - wanted).square().mean().backward()
            optimizer.step()
        return (recipe.lora_scale * up @ down).detach()

    ours = Recipe(learning_rate=0.01, lora_rank=4)
    torch.testing.assert_close(trained(with_start(ours, "kaiming", 64)), trained(ours), atol=0.01, rtol=0)
    assert (trained(ours.model_copy(update={"lora_init": "kaiming"})) - trained(ours)).abs().max() > 0.1


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        ("--learning_rate 1e-4 --max_train_steps 1000 2>&1 | tee log", ""),
        ("--optimizer_args \\\n  weight_decay=0.1 \\\n  betas=0.9,0.99 \\\n  --max_train_step 500", ""),
        ("--config_file mine.toml", 'max_train_epochs = 3\nnetwork_args = ["rs_lora=True", "rank_dropout=0.1"]'),
    ],
)
def test_a_command_comes_home_as_its_shell_and_its_script_will_read_it(cli, sweep_file, tmp_path, flags, config):
    (tmp_path / "mine.toml").write_text(config)
    (tmp_path / "mine.sh").write_text(f"python train_network.py --network_dim 16 --network_train_unet_only {flags}\n")
    (tmp_path / "mine.sh").chmod(0o700)
    train = WINNER | {"optimizer": "lion", "lora_init": "kaiming", "lora_targets": UNET_BLOCKS, "lora_alpha": 1}
    search = {"max_images": 6, "min_images": 6}
    cli("train", sweep_file("sd", imported_from=["mine.sh"], train=train, search=search, samples={"count": 0}))
    cli("export", "sweep", "--format", "kohya-config", "--output", "home.sh")
    after = read_job([tmp_path / "home.sh"])
    assert train.items() <= dict(as_sweep(after).train).items() and after.length == {"max_images": 6}
    assert not as_sweep(after).train.use_rslora and after.left_out == read_job([tmp_path / "mine.sh"]).left_out
    if not IS_WINDOWS:  # which has no bash, and no such modes
        echo = 'python() { printf "%s\\n" "$@"; }; . ./home.sh'
        words = subprocess.check_output(["bash", "-c", echo], cwd=tmp_path, text=True)
        assert "--max_train_steps\n2\n" in words and (tmp_path / "home.sh").stat().st_mode & 0o777 == 0o700


def test_a_file_whose_adapter_the_sweep_replaced_is_not_given_its_values(cli, sweep_file, tmp_path):
    (tmp_path / "mine.toml").write_text('network_module = "lycoris.kohya"\nnetwork_args = ["algo=loha"]')
    cli("train", sweep_file("sd", imported_from=["mine.toml"], samples={"count": 0}))
    assert "wouldn't suit mine.toml" in cli("export", "sweep", "--format", "kohya-config", "--output", "home.toml")
    assert "loha" not in (tmp_path / "home.toml").read_text()
