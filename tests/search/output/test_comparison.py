"""`diffsweep compare`."""

import pytest

from search.output.comparison import Comparison
from search.verdict.decision import decide
from tests.support.records import FINAL, in_the_final, judged, record, results


def conclusion(folder, score, **manifest):
    sweeps = [results(folder, [record(0, [0.5])], name="a"), results(folder, [record(0, score)], name="b", **manifest)]
    [line] = Comparison([(each, decide(each)) for each in sweeps]).conclusions
    return line


def test_sweeps_are_ranked_only_if_they_were_judged_alike(tmp_path):
    assert "the winner of a is clearly better" in conclusion(tmp_path, [0.9])
    assert "it is undecided which winner is better" in conclusion(tmp_path, [0.51])
    assert "scored on other images" in conclusion(tmp_path, [0.9], held_out=4)
    assert "another base model" in conclusion(tmp_path, [0.9], model_fingerprint="other")
    assert conclusion(tmp_path, []) == "b has no winner."


@pytest.mark.slow
def test_real_sweeps_side_by_side(sweep_file, cli, tmp_path):
    path = sweep_file(data={"validation": 3}, samples={"count": 2, "steps": 2})
    for name, edit in (("a", "train.lora_rank=4"), ("b<i>", "train.lora_rank=8"), ("c", "search.seed=1")):
        cli("train", path, "--set", f"name={name}", "--set", edit)
    output = cli("compare", "a", "b<i>", "c")
    table = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line.strip()}
    assert table["lora_rank"] == ["4", "8", "4"] and table["search.seed"] == ["0", "0", "1"] and "beta1" not in table
    assert "a and b<i> were judged alike" in output and "a and c can't be compared: they were scored on other" in output
    html = (tmp_path / "results" / "a" / "compare.html").read_text()
    assert html.count("<img") == 6 and "<i>" not in html
    assert "two different sweeps" in cli("compare", "a", "a", status=2)


def test_a_ranking_and_a_sweep_of_the_same_prompts_are_compared_though_their_heats_differ_in_size(tmp_path):
    def of(name, quality, prompts):
        qualities = [quality + each for each in (-0.01, 0.01) * 8]
        winner = in_the_final(judged(record(0, [0.5]), [qualities]), {"qualities": qualities})
        sweep = results(tmp_path, [winner], name=name, final_round=FINAL, sample_prompts=prompts)
        return sweep, decide(sweep)

    few = of("few", 0.2, ["sand", "snow"])
    assert (
        "the winner of many is clearly better"
        in Comparison([few, of("many", 0.9, ["sand", "snow"] * 8)]).conclusions[0]
    )
    assert "give both one samples.count" in Comparison([few, of("odd", 0.9, ["sand", "snow", "sand"])]).conclusions[0]
