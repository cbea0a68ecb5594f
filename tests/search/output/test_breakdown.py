"""The verdict and the report say for which prompt and which subject the winner fails."""

import re
from typing import get_args

import pytest

from search.output.report.page import write_report
from search.verdict.decision import decide
from tests.support.records import FINAL, all_that_is_said, in_the_final, judged, record, results
from trainable.messages import Fault, PictureResult

DOG, CAT = "a photo of sks dog", "a photo of ohwx cat"


def sweep_with(folder, prompts, pictures):
    """Trial 1 has drawn these pictures of the prompts, six times over, and the baseline poor ones."""
    poor = [picture.model_copy(update={"chance": 0.01, "fault": "unlike"}) for picture in pictures]
    records = []
    for trial, its in enumerate([poor * 6, pictures * 6]):
        qualities = [picture.chance for picture in its]
        made = judged(record(trial, [0.9], learning_rate=10 ** (trial - 4)), [qualities])
        records.append(in_the_final(made, {"qualities": qualities, "pictures": its}))
    sweep = results(folder, records, final_round=FINAL, sample_prompts=prompts)
    sweep.manifest.settings["search"]["objective"] = "pictures"
    return sweep


def of_the_dog(chance, fault=None):
    return PictureResult(chance=chance, subjects=[DOG], fault=fault)


def test_the_worst_prompt_is_named_with_its_fault(tmp_path):
    prompts = [f"{DOG} in the snow", f"{DOG} on a beach"]
    lines = all_that_is_said(sweep_with(tmp_path, prompts, [of_the_dog(0.9), of_the_dog(0.1, "photos_setting")]))
    assert "Its quality for each prompt: 'on a beach' 0.10 and 'in the snow' 0.90." in lines
    assert "Failed    Its weakest prompt is 'on a beach': it drew your photos' setting in 6 of 6." in lines
    assert "Mend its weakest prompt. Add photos in other settings" in lines and "--set name=toy-2" in lines


def test_a_subject_that_comes_out_as_another_is_named(tmp_path):
    mixed_up = PictureResult(chance=0.1, subjects=[CAT], fault="other_subject", mistaken_for=DOG)
    lines = all_that_is_said(sweep_with(tmp_path, [f"{DOG} at night", f"{CAT} at night"], [of_the_dog(0.9), mixed_up]))
    assert "Its quality for each subject: 'ohwx cat' 0.10 and 'sks dog' 0.90." in lines
    assert "'ohwx cat' comes out as 'sks dog' in 6 of 6." in lines


def test_a_winner_without_a_fault_has_no_weakest_prompt(tmp_path):
    lines = all_that_is_said(
        sweep_with(tmp_path, [f"{DOG} in the snow", f"{DOG} on a beach"], [of_the_dog(0.9), of_the_dog(0.8)])
    )
    assert "weakest" not in lines


def test_the_interval_of_a_chance_ends_at_1(tmp_path):
    sweep = sweep_with(tmp_path, [f"{DOG} {number}" for number in range(6)], [of_the_dog(1)] * 5 + [of_the_dog(0.7)])
    assert "to 1.000)" in all_that_is_said(sweep)


@pytest.mark.parametrize("fault", get_args(Fault))
def test_every_fault_has_words_and_a_remedy(tmp_path, fault):
    lines = all_that_is_said(sweep_with(tmp_path, [DOG], [of_the_dog(0.3, fault)]))
    assert re.search(r"Its commonest fault: .* in 6 of 6", lines) and re.search(r"weakest prompt\. \w.*\.", lines)


def test_the_report_sets_the_winner_beside_the_baseline_and_a_prompt_stays_text(tmp_path):
    sweep = sweep_with(tmp_path, [f"{DOG} <b>now</b>", f"{DOG} asleep"], [of_the_dog(0.9), of_the_dog(0.2, "colours")])
    page = write_report(sweep, decide(sweep), running=False).read_text()
    assert "asleep</td><td>0.20</td><td>0.01</td>" in page and "the colours were wrong in 6 of 6" in page
    assert "&lt;b&gt;now" in page and "<b>now" not in page
