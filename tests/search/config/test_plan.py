"""From a file to a plan."""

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
        "  mixed_precision: [fp16, bf16]": "fixed for a sweep",
        "  batch_size: [1, 64]": "larger than the first rung",
        "  lora_dropout: [0,05, 0,1]": "decimal point",
        "search: {min_images: 32}": "",
    }
    (tmp_path / "sweep.yaml").write_text("\n".join(lines))
    output = cli("run", "sweep.yaml", status=2).splitlines()
    expected = [(number, message) for number, message in enumerate(lines.values(), 1) if message]
    assert len(output) == len(expected), output
    for line, (number, message) in zip(output, expected, strict=True):
        assert line.startswith(f"sweep.yaml:{number}: ") and message in line


def test_the_default_budget_follows_the_data_and_fits_the_batch(sweep_file):
    path = sweep_file(search={"max_images": None, "min_images": None}, space={"batch_size": [1, 4]})
    budget = plan_of(path).budget
    assert (budget.max_images, budget.rungs) == (800, [52, 208])
    assert plan_of(path, "data.path=builtin:digits").budget.max_images == 12_800
    assert plan_of(path, "space.batch_size=[1, 576]").budget.rungs[0] == 576


def test_git_ignored_data_in_a_job_names_the_ignore_file(sweep_file, cli, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert ".gitignore" in cli("run", sweep_file(data={"path": "ignored"}), status=2)
