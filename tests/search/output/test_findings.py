"""What is said of a verdict."""

import pytest

from search.output.findings import findings, headline
from search.output.terminal.progress import Display
from search.output.terminal.summary import print_results
from search.verdict.decision import decide
from tests.support.records import FINAL, in_the_final, record, results


@pytest.fixture
def said(tmp_path):
    def words(records, search=None, **manifest):
        sweep = results(tmp_path, records, sample_prompts=["a toy"], **manifest)
        sweep.manifest.settings["search"] |= search or {}
        verdict = decide(sweep)
        return "\n".join(
            [headline(sweep, verdict), *(f"{each.text} {each.action}" for each in findings(sweep, verdict))]
        )

    return words


def rated(trial, *course, **others):
    return record(trial, *course, **{"learning_rate": 1e-3 * (trial + 1)} | others)


def test_it_says_what_it_rests_on_and_holds_back_when_that_is_too_little(said):
    records = [rated(0, [0.9955]), rated(1, [0.5]), rated(2, [0.8])]
    assert "rests on 8 held-out images and 1 seed." in (enough := said(records))
    assert "95% interval" in enough and "clearly better than the runner-up, trial 2 (0.8000)" in enough
    few = said(records, held_out=1)
    assert few.startswith("Trial 1 wins with a score of 0.5000, against the baseline's 0.9955.")
    assert "1 held-out image and 1 seed: too little" in few and "--set data.validation=4" in few
    assert "interval" not in few and "clearly better than" not in few


def test_an_undecided_runner_up_is_said_with_its_remedy(said):
    words = said([rated(0, [0.99]), rated(1, [0.535]), rated(2, [0.575])])
    assert (
        "undecided whether its recipe is better than the runner-up, trial 2 (0.5750)" in words
        and "search.confirm=3" in words
    )


def test_beating_a_harmful_baseline_is_not_called_clear_without_a_gain_on_the_base_model(said):
    words = said([rated(0, [1.5]), rated(1, [0.99], scatter=0.1)])
    assert "not clearly better than the base model" in words and "clearly better than the b" not in words.split("\n")[0]


def test_still_improving_must_hold_for_the_repeats(said):
    records = [rated(0, [0.99] * 4), rated(1, [0.9, 0.8, 0.7, 0.6])]
    assert "still improving" in said(records)
    words = said(records + [rated(n, [0.9, 0.7, 0.8, 0.9], repeat_of=1) for n in (2, 3)], {"confirm": 1})
    assert "still improving" not in words and "the mean of 3 seeds, of which the first had 0.6000" in words


def test_a_baseline_that_wins_by_vetoes_is_not_called_the_best(said):
    records = [in_the_final(rated(0, [0.9]), {"drift": 0.01}), in_the_final(rated(1, [0.5]), {"drift": 0.3})]
    words = said(records, {"max_drift": 0.1}, final_round=FINAL)
    assert "the best of those that may win" in words and "Trial 1 (0.5000) may not win" in words
    assert "2 vetoed" in said(records, {"max_drift": 0.001}, final_round=FINAL)


def test_a_leader_is_no_winner_until_it_has_been_repeated_and_checked(said):
    records = [rated(0, [0.9]), rated(1, [0.5])]
    for search, pending in (
        ({"max_drift": 0.1}, "the check against search.max_drift"),
        ({"confirm": 1}, "the repeats"),
    ):
        assert (
            "Trial 1 leads" in (words := said(records, search, final_round=FINAL))
            and f"Still to come: {pending}" in words
        )


def test_a_running_trial_shows_where_it_stands_beside_its_best(tmp_path, capsys):
    display = Display(results(tmp_path, [running := rated(0, [0.9448, 1.03], "running")]))
    display.changed(running)
    display.changed(running)
    assert "running at 20 images, score 1.0300 (its best is 0.9448, at 10)" in capsys.readouterr().out


def test_a_long_list_of_targets_leaves_room_for_the_other_keys(tmp_path, capsys):
    targets = [f"block_{n}.to_q" for n in range(30)]
    sweep = results(tmp_path, [rated(0, [0.9]), rated(1, [0.5], lora_targets=targets, beta1=0.87)])
    print_results(sweep, decide(sweep))
    row = next(line for line in capsys.readouterr().out.splitlines() if "winner" in line)
    assert len(row) < 80 and row.split()[-2:] == ["0.87", "[1]"]
