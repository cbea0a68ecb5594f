"""A sweep file's prompts, as other trainers keep them."""

import pytest

from tests.support.plans import plan_of
from trainable.errors import InputError

LINES = ["[trigger] mug on a beach --n blurry, low quality --w 1024 --l 5 --s 28", "{trigger} mug in snow"]
FILES = {
    "prompts.txt": "\ufeff# two\r\n\r\n" + "\r\n".join(LINES),
    "prompts.json": f'["{LINES[0]}", {{"prompt": "{LINES[1]}"}}]',
    "prompts.toml": (
        '[prompt]\nnegative_prompt = "blurry, low quality"\nscale = 5\nsample_steps = 28\nwidth = 1024\n'
        f'[[prompt.subset]]\nprompt = "[trigger] mug on a beach"\n[[prompt.subset]]\nprompt = "{LINES[1]}"\n'
    ),
}


@pytest.mark.parametrize("prompts", [LINES, *FILES])
def test_a_file_is_read_options_become_keys_and_the_trigger_is_filled_in(tiny_sweep, tmp_path, prompts):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    plan = plan_of(tiny_sweep("sd", data={"trigger_word": "ohwx"}, samples={"prompts": prompts, "guidance_scale": 2}))
    samples = plan.file.samples
    assert samples.prompts == ["ohwx mug on a beach", "ohwx mug in snow"]
    assert (samples.negative_prompt, samples.steps, samples.guidance_scale) == ("blurry, low quality", 28, 2)
    assert "are left out" in plan.warnings[-1]


@pytest.mark.parametrize(
    ("prompts", "message"),
    [("gone.txt", "gone.txt: can't be read"), ("empty.txt", "holds no prompt"), (LINES, "Set data.trigger_word")],
)
def test_prompts_that_cannot_be_what_was_meant_are_refused(tiny_sweep, tmp_path, prompts, message):
    (tmp_path / "empty.txt").write_text("# none\n")
    with pytest.raises(InputError, match=f"samples.prompts: .*{message}"):
        plan_of(tiny_sweep("sd", samples={"prompts": prompts}))


@pytest.mark.parametrize(
    ("typed", "drawn"),
    [
        ("(sks cat:1.3) on ((a beach)) <lora:my_cat-000004:0.8>", "sks cat on a beach"),
        ("sks cat BREAK (in (deep:1.2) snow: .9)", "sks cat in deep snow"),
        ("sks cat (animal), a still (16:9), at breakfast", "sks cat (animal), a still (16:9), at breakfast"),
    ],
)
def test_what_a_ui_reads_beside_the_words_is_taken_out(tiny_sweep, typed, drawn):
    plan = plan_of(tiny_sweep("sd", samples={"prompts": [typed], "negative_prompt": "(blurry:1.4), dark"}))
    assert (plan.file.samples.prompts, plan.file.samples.negative_prompt) == ([drawn], "blurry, dark")
    assert any("samples.prompts: weights" in warning for warning in plan.warnings) == (typed != drawn)


def test_a_wildcard_and_a_prompt_whose_end_is_cut_are_named(tiny_sweep):
    prompts = ["sks cat in {snow|rain}, __weather__", "a " * 80 + "sks cat on a beach"]
    said = " ".join(plan_of(tiny_sweep("sd", samples={"prompts": prompts})).warnings)
    assert "nothing is chosen for {snow|rain} and __weather__" in said
    assert "the end is lost of prompt 2 (… cat on a beach)" in said
