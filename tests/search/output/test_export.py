"""What `export` writes loads in stock diffusers, and gives the trained model's output."""

import json
import re
from pathlib import Path

import diffusers
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from search.output.export import export_weights
from search.store.files import Store
from search.store.manifest import manifest_of
from search.store.records import Record
from search.store.results import Results
from tests.support import ROOT, tiny
from tests.support.plans import finish, plan_of
from tests.trainable.models.test_families import keep_sources_at
from trainable.errors import InputError
from trainable.registry.families import FAMILIES
from trainable.registry.methods import LORA_VARIANTS

pytestmark = pytest.mark.usefixtures("no_charts")

TOKEN = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy", "num_vectors": 2}
LOKR = {"lora_variant": "LoKr", "lora_rank": 2, "lora_alpha": 5, "learning_rate": 0.01}


def draw(pipeline, family):
    options = {"prompt": "a <toy>", "height": 16, "width": 16, "output_type": "latent"}
    if family == "edit":
        options = {"prompt": "a <toy>", "image": torch.linspace(0, 1, 768).view(1, 3, 16, 16), "output_type": "latent"}
    elif family in FAMILIES and FAMILIES[family].edits:
        options["image"] = Image.radial_gradient("L").convert("RGB").resize((16, 16))
        options |= {"max_area": 256, "_auto_resize": False} if family == "kontext" else {}
    if family == "ddpm":
        options, pipeline = {"output_type": "np"}, diffusers.DDIMPipeline(pipeline.unet, pipeline.scheduler)
    return torch.as_tensor(
        pipeline(num_inference_steps=2, generator=torch.Generator().manual_seed(0), **options).images
    )


@pytest.fixture
def trained(worker, tmp_path, monkeypatch):
    """Trains one trial with no sweep around it. Gives a function that exports it, and the trained model's output."""
    monkeypatch.chdir(tmp_path)

    def train(family, **sections):
        loaded, recipe = worker(family, search={"max_images": 8, "noise_levels": 1}, **sections)
        plan, warm = plan_of(tmp_path / "sweep.yaml"), loaded.warm
        sweep, record = Results(Store(plan.folder), manifest_of(plan), {}), Record(trial=0, recipe=recipe)
        finish(loaded, recipe, folder := plan.folder / record.folder)

        def export(format):
            export_weights(sweep, record, format, Path(file := f"{format}.safetensors"))
            return file

        # From the checkpoint's raw weights, so that no export code is on this side of the comparison.
        raw = load_file(folder / "checkpoint.safetensors")
        with warm.training(recipe) as (adapter, _), torch.no_grad():
            for name, weight in adapter.parameters.items():
                weight.copy_(raw[name])
            warm.model.enter("sampling")
            others = tiny.stock(Path(plan.model.base)).components
            return export, draw(warm.model.parts.pipeline(**others | warm.model.parts), family)

    return train


def assert_loads(load, stock, trained, family):
    base = draw(stock, family)
    load(stock)
    assert (base - trained).abs().max() > 20 * (draw(stock, family) - trained).abs().max()
    torch.testing.assert_close(draw(stock, family), trained, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "formats", "targets"),
    [
        ("sd", "diffusers kohya", None),
        ("edit", "diffusers kohya", None),
        ("sdxl-deep", "diffusers kohya", None),
        ("sd3", "diffusers", None),
        ("flux", "diffusers", None),
        ("flux-double", "kohya", None),
        ("sd", "kohya", "all"),
        ("sdxl-deep", "diffusers kohya", "all"),
        ("sdxl-deep", "kohya", "blocks"),
        ("sd3", "diffusers", "all-linear"),
        ("flux", "diffusers", "attention+ff"),
        ("flux-double", "kohya", "all"),
    ],
)
@pytest.mark.slow
def test_a_lora_with_alpha_unlike_its_rank_reloads_exactly(trained, model, family, formats, targets):
    train = {
        "lora_rank": 8,
        "lora_alpha": 2,
        "use_rslora": family == "sdxl-deep",
        "lora_dropout": 0.1,
        "train_text_encoder": True,
        "learning_rate": 0.03 if targets is None else 0.003,
        "lora_targets": targets,
    }
    export, output = trained(family, train=train)
    for format in formats.split():
        file = export(format)
        stock = diffusers.DiffusionPipeline.from_pretrained(model(family))
        assert_loads(lambda pipeline, file=file: pipeline.load_lora_weights(file), stock, output, family)
        if targets:  # a dropped layer may move the picture too little to see
            denoiser = stock.components.get("unet") or stock.transformer
            written = [name for name in load_file(export("diffusers")) if "lora_A" in name]
            loaded = {name.replace(".default_0", "") for name, _ in denoiser.named_parameters()}
            assert {name.partition(".")[2] for name in written if not name.startswith("text")} <= loaded
        with safe_open(file, "pt") as exported:
            metadata = exported.metadata()
        assert (metadata["base_model"], metadata["trigger_words"]) == (model(family).name, "a sks toy")
        assert json.loads(metadata["recipe"])["lora_alpha"] == 2


@pytest.mark.parametrize(
    "family", ["flux2", "flux2_klein", "z_image", "qwen_image", "krea2", "kontext", "qwen_edit", "qwen_edit_plus"]
)
@pytest.mark.slow
def test_a_newer_familys_lora_reloads_exactly_and_covers_every_block(trained, model, family, monkeypatch):
    keep_sources_at((16, 16), monkeypatch)
    targets = None if family in ("flux2_klein", "qwen_edit") else "all-linear"
    train = {"lora_rank": 2, "lora_alpha": 1, "lora_targets": targets, "learning_rate": 0.03}
    export, output = trained(family, train=train)
    stock, written = tiny.stock(model(family)), load_file(file := export("comfyui"))
    assert_loads(lambda pipeline: pipeline.load_lora_weights(file), stock, output, family)
    loaded = {f"transformer.{name}".replace(".default_0", "") for name, _ in stock.transformer.named_parameters()}
    blocks = {
        found[0] for name in loaded if (found := re.match(r"transformer\.(\w*transformer_blocks|layers)\.\d", name))
    }
    assert written.keys() <= loaded and all(any(name.startswith(block) for name in written) for block in blocks)


@pytest.mark.parametrize(("family", "targets"), [("sdxl", "all"), ("sd3", None), ("flux", None), ("z_image", None)])
@pytest.mark.slow
def test_a_dora_reloads_exactly_and_only_in_diffusers(trained, model, family, targets):
    train = {
        "lora_variant": "DoRA",
        "lora_alpha": 2,
        "lora_targets": targets,
        "train_text_encoder": family != "z_image",
    }
    export, output = trained(family, train=train)
    file = export("diffusers")
    assert_loads(lambda pipeline: pipeline.load_lora_weights(file), tiny.stock(model(family)), output, family)
    with pytest.raises(InputError, match="isn't offered for dora"):
        export("comfyui")


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("sdxl", {"lora_targets": "all"}),
        ("sd", {"lora_targets": "blocks", "lokr_factor": 4}),
        ("flux", {"lora_targets": "all", "lokr_factor": 2}),
        ("z_image", {"lora_rank": 64}),
        ("flux2_klein", {"use_rslora": True}),
    ],
)
@pytest.mark.slow
def test_a_lokr_reloads_exactly_by_the_reports_line(trained, model, family, train):
    export, output = trained(family, train=LOKR | train)
    file, line = export("diffusers"), LORA_VARIANTS["lokr"].loader(FAMILIES[family], FAMILIES[family].denoiser)
    assert_loads(lambda pipe: exec(line, {"pipe": pipe, "file": file}), tiny.stock(model(family)), output, family)
    if family in ("z_image", "flux2_klein"):  # the only pipelines that load one themselves
        assert_loads(lambda pipe: pipe.load_lora_weights(file), tiny.stock(model(family)), output, family)
    if family == "flux":
        with pytest.raises(InputError, match="three LoKrs"):
            export("kohya")


@pytest.mark.slow
def test_a_lokr_merged_by_comfyuis_rule_gives_the_trained_output(trained, model):
    """It adds the Kronecker product to a weight, times alpha over the rank only where w2 has a rank."""
    export, output = trained("sd", train=LOKR | {"lora_targets": "all"})
    written = load_file(export("comfyui"))

    def merge(pipeline):
        for name, layer in pipeline.unet.named_modules():
            key = f"lora_unet_{name.replace('.', '_')}"
            if f"{key}.lokr_w1" in written:
                w1, alpha = written.pop(f"{key}.lokr_w1"), written.pop(f"{key}.alpha")
                if (w2 := written.pop(f"{key}.lokr_w2", None)) is None:
                    left, right = written.pop(f"{key}.lokr_w2_a"), written.pop(f"{key}.lokr_w2_b")
                    w2 = left @ right * alpha / len(right)
                layer.weight.data += torch.kron(w1, w2)

    assert_loads(merge, tiny.stock(model("sd")), output, "sd")
    assert not written


@pytest.mark.parametrize(
    ("family", "format"),
    [("flux3_klein", "comfyui"), ("anima", "comfyui"), ("anima", "diffusers"), ("qwen_image21", "comfyui")],
)
def test_the_newest_families_loaders_take_every_tensor(worker, model, tmp_path, family, format):
    loaded, recipe = worker(family, train={"lora_targets": "all-linear"}, search={"max_images": 8, "noise_levels": 1})
    plan, record = plan_of(tmp_path / "sweep.yaml"), Record(trial=0, recipe=recipe)
    finish(loaded, recipe, plan.folder / record.folder)
    sweep, stock = Results(Store(plan.folder), manifest_of(plan), {}), tiny.stock(model(family))
    stock.load_lora_weights(str(*export_weights(sweep, record, format, tmp_path / "out.safetensors")))
    applied = {
        f"transformer.{name.replace('.default_0', '')}": weight
        for name, weight in stock.transformer.state_dict().items()
        if ".lora_" in name
    }
    torch.testing.assert_close(applied, load_file(sweep.weights(record)))


def documented(marker):
    """The snippet in the docs that holds `marker`."""
    text = (ROOT / "docs" / "models.md").read_text()
    [code] = [block for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if marker in block]
    return code


@pytest.mark.parametrize(
    ("family", "train", "marker"),
    [
        ("ddpm", {"lora_rank": 8, "lora_alpha": 2, "learning_rate": 0.03}, "inject_adapter"),
        ("sd", {"method": "full", "learning_rate": 1e-3}, "unet.load_state_dict"),
        ("sd", TOKEN, "load_textual_inversion(file)"),
        ("sdxl", TOKEN, "clip_g"),
    ],
)
@pytest.mark.slow
def test_the_documented_lines_load_other_weights(trained, model, family, train, marker):
    export, output = trained(family, train=train, data={"prompt": "a <toy>"})
    code, file = documented(marker).replace("<my-toy>", "<toy>"), export("diffusers")
    stock = diffusers.DiffusionPipeline.from_pretrained(model(family))
    assert_loads(lambda pipeline: exec(code, {"pipe": pipeline, "file": file}), stock, output, family)


def test_export_refuses_what_it_cannot_do_and_overwrites_nothing(sweep_file, cli, tmp_path):
    cli("train", sweep_file())
    assert "--format diffusers" in cli("export", "sweep", "--format", "kohya", "--output", "a.safetensors", status=2)
    assert "no trial 7" in cli("export", "sweep", "--trial", 7, "--output", "a.safetensors", status=2)
    assert "sweep." in cli("export", "../sweep", "--output", "a.safetensors", status=2)
    (tmp_path / "a.safetensors").write_text("mine")
    assert "exists already" in cli("export", "sweep", "--output", "a.safetensors", status=2)
    assert (tmp_path / "a.safetensors").read_text() == "mine"


def test_a_write_that_the_system_refuses_is_a_message_and_leaves_no_file(sweep_file, cli, tmp_path):
    resource = pytest.importorskip("resource", reason="Windows can't limit the size of a process's files")
    cli("train", sweep_file())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        output = cli("export", "sweep", "--output", "out/a.safetensors", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in output and not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("family", ["sdxl", "flux"])
def test_the_comfyui_file_has_the_names_that_comfyui_reads(sweep_file, cli, family):
    output = cli("train", sweep_file(family, train={"train_text_encoder": True}, search={"max_images": 8}))
    [command] = re.findall("ComfyUI diffsweep (.*)", output)
    cli(*command.split())
    with safe_open("sweep-comfyui.safetensors", "pt") as file:
        names, metadata = set(file.keys()), file.metadata()
    denoiser, clip = {
        "sdxl": (
            "lora_unet_middle_block_1_transformer_blocks_0_attn1_to_q.lora_down",
            "lora_te1_text_model_encoder_layers_0_self_attn_q_proj.lora_down",
        ),
        "flux": (
            "transformer.transformer_blocks.0.attn.to_q.lora_A",
            "text_encoder.text_model.encoder.layers.0.self_attn.q_proj.lora_A",
        ),
    }[family]
    assert {f"{denoiser}.weight", f"{clip}.weight"} <= names
    assert ("A1111" in output) == metadata.get("ss_base_model_version", "").startswith("sdxl_") == (family == "sdxl")


def test_a_lora_is_exported_in_half_precision_which_draws_the_same_pictures(tiny_sweep, cli, tmp_path):
    budget, train = {"max_images": 64, "min_images": 64}, {"lora_targets": "all", "learning_rate": 2e-3}
    data = {"path": "builtin:cat", "resolution": 32}
    cli("train", tiny_sweep(model="builtin:toybox", data=data, train=train, search=budget, samples={"count": 0}))
    pipeline = diffusers.DiffusionPipeline.from_pretrained(ROOT / "spaces/models/toybox")

    def pictures():
        seeded = {"generator": torch.Generator().manual_seed(0), "num_inference_steps": 8, "output_type": "pt"}
        return 255 * pipeline(["a sks toy"] * 4, guidance_scale=2.5, **seeded).images

    of_the_base, drawn = pictures(), {}
    for flags, expected in [
        (["--dtype", "fp32"], torch.float32),
        ([], torch.float16),
        (["--dtype", "BF16"], torch.bfloat16),
    ]:
        cli("export", "sweep", "--output", file := tmp_path / f"{len(drawn)}.safetensors", *flags)
        assert {tensor.dtype for tensor in load_file(file).values()} == {expected}
        pipeline.load_lora_weights(file)
        drawn[expected] = pictures()
        pipeline.unload_lora_weights()
    assert (
        (drawn[torch.float16] - drawn[torch.float32]).abs().max()
        < 1
        < (of_the_base - drawn[torch.float32]).abs().mean()
    )
    assert "takes no --dtype" in cli(
        "export", "sweep", "--output", "a.toml", "--format", "kohya-config", "--dtype", "fp16", status=2
    )


def test_weights_that_half_precision_would_change_stay_in_fp32(sweep_file, cli, tmp_path):
    def types(name, *flags):
        cli("export", name, "--output", file := tmp_path / f"{name}{len(flags)}.safetensors", *flags)
        return {tensor.dtype for tensor in load_file(file).values()}

    path = sweep_file(samples={"count": 0})
    cli("train", path, "--set", "name=whole", "--set", "train.method=full", "--set", "train.learning_rate=1e-5")
    assert types("whole") == {torch.float32} and types("whole", "--dtype", "fp16") == {torch.float16}
    cli("train", path)
    weights = tmp_path / "results/sweep/trials/0000/pytorch_lora_weights.safetensors"
    save_file({name: tensor + 1e5 for name, tensor in load_file(weights).items()}, weights)
    assert types("sweep") == {torch.float32}
    assert "too large for fp16" in cli("export", "sweep", "--output", "no.safetensors", "--dtype", "fp16", status=2)
