"""A winner as another trainer's config, and back."""

import subprocess
import tomllib

import pytest
import yaml

from search.config.reader import read_sweep_file
from search.config.trainers.imports import as_sweep, read_job
from search.config.trainers.job import TrainingJob
from search.output.recipe_export import TRAINERS
from tests.search.config.trainers.test_imports import SOURCES
from tests.support import tiny
from trainable.errors import InputError
from trainable.registry.families import FAMILIES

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
    small |= {"samples.count": 0, "search.noise_levels": 1, "train.mixed_precision": "no", "space": ""}
    small |= {"train.warmup_images": 4} if first.train.warmup_images else {}
    small |= {"data.class_path": tiny.pictures(tmp_path / "dogs", 2, seed=1)} if first.data.class_path else {}
    overrides = [f"{key}={value}" for key, value in small.items()]
    cli("train", "first.yaml", *(word for each in overrides for word in ("--set", each)))
    file = "home" + TRAINERS[OWN_FORMATS[name]][1][0]
    output = cli("export", "first", "--format", OWN_FORMATS[name], "--output", file)
    cli("import", file, "--output", "again.yaml")
    trained, again = read_sweep_file(tmp_path / "first.yaml", overrides), read_sweep_file(tmp_path / "again.yaml")
    assert same_terms(again) == same_terms(trained) and " here, and " not in output
    assert again.data.class_prompt == first.data.class_prompt and again.data.trigger_word == first.data.trigger_word
    assert "exists already" in cli("export", "first", "--format", OWN_FORMATS[name], "--output", file, status=2)


@pytest.mark.parametrize("format", TRAINERS)
def test_every_family_is_read_back_as_itself_or_refused(tmp_path, format):
    writer, (ending, *_) = TRAINERS[format]
    refused = []
    for name, family in FAMILIES.items():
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
    assert refused == ["ddpm", *["qwen_edit", "qwen_edit_plus"] * (ending == ".sh"), "edit"]


def test_what_keeps_a_rate_from_carrying_over_is_named_and_text_stays_text(cli, sweep_file, tmp_path):
    prompt = "a 'sks' \"toy\" $(touch ran) \\ é"
    train = {"learning_rate": 1e-5, "lora_alpha": 2, "lr_scheduler": "linear"}
    cli("train", sweep_file("sd", train=train, data={"prompt": prompt}, samples={"count": 0}))
    kohya, toolkit, script = (
        cli("export", "sweep", "--format", format, "--output", f"a{endings[0]}")
        for format, (_, endings) in TRAINERS.items()
    )
    assert "lora_init is gaussian here, and kaiming in kohya's sd-scripts. So the rate may not carry over." in kohya
    assert "lora_targets is the default here" in kohya and "lora_targets" not in toolkit + script
    assert "lr_scheduler is linear here, and constant in ai-toolkit." in toolkit
    assert "lora_alpha is 2 here, and 4 in diffusers. So the rate" in script and "lora_init" not in script

    [subset] = tomllib.loads((tmp_path / "a.dataset.toml").read_text())["datasets"][0]["subsets"]
    [process] = yaml.safe_load((tmp_path / "a.yaml").read_text())["config"]["process"]
    assert (
        subset["class_tokens"] == process["datasets"][0]["default_caption"] == prompt and process["train"]["lr"] == 1e-5
    )
    echo = 'accelerate() { printf "%s\\n" "$@"; }; . ./a.sh'
    words = subprocess.check_output(["sh", "-c", echo], cwd=tmp_path, text=True).splitlines()
    assert f"--instance_prompt={prompt}" in words and not (tmp_path / "ran").exists()
    assert "should end in .toml" in cli("export", "sweep", "--format", "kohya-config", "--output", "b.json", status=2)
