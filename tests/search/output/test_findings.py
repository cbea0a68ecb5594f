"""What is said of a verdict."""

import pytest

from search.output.findings import next_step
from search.output.terminal.progress import Display
from search.output.terminal.summary import print_results
from search.output.verdict_lines import verdict_text
from search.verdict.decision import decide
from tests.support.records import FINAL, all_that_is_said, in_the_final, record, results
from trainable.messages import Judgement, PhotoNote


@pytest.fixture
def said(tmp_path):
    def words(records, search=None, **manifest):
        sweep = results(tmp_path, records, sample_prompts=["a toy"], **manifest)
        sweep.manifest.settings["search"] |= search or {}
        return all_that_is_said(sweep)

    return words


def rated(trial, *course, **others):
    return record(trial, *course, **{"learning_rate": 1e-3 * (trial + 1)} | others)


def test_it_says_what_it_rests_on_and_holds_back_when_that_is_too_little(said):
    records = [rated(0, [0.9955]), rated(1, [0.5]), rated(2, [0.8])]
    assert "on 8 held-out images, clearly better than the baseline's 0.9955." in (enough := said(records))
    assert "95% interval" in enough and "Trial 2 (0.8000) is clearly behind." in enough
    few = said(records, held_out=1)
    assert "Its score is 0.5000 on 1 held-out image, against the baseline's 0.9955. That is too little" in few
    assert "--set data.validation=4" in few and "interval" not in few and "clearly better than" not in few


@pytest.mark.parametrize(
    "records",
    [
        [],
        [rated(0, [0.9])],
        [rated(0, [0.99]), rated(1, [0.5]), rated(2, [], "diverged"), rated(3, [0.7], "running")],
        [rated(number, [], "diverged") for number in range(30)],
        [rated(number, [0.5]) for number in range(30)],
    ],
)
def test_the_verdict_is_five_lines_with_one_next_step(tmp_path, records):
    sweep = results(tmp_path, records)
    lines = verdict_text(sweep, decide(sweep)).splitlines()
    assert [line.split()[0] for line in lines] == ["Winner", "Lead", "Failed", "Mattered", "Next"]
    assert max(map(len, lines)) < 300 and "".join(lines).count("`") in (0, 2)


def test_an_undecided_runner_up_is_said_with_its_remedy(said):
    words = said([rated(0, [0.99]), rated(1, [0.535]), rated(2, [0.575])])
    assert "Trial 2 (0.5750) is too close to call." in words and "search.confirm=3" in words


def test_beating_a_harmful_baseline_is_not_called_clear_without_a_gain_on_the_base_model(said):
    words = said([rated(0, [1.5]), rated(1, [0.99], scatter=0.1)])
    assert "not clearly better than the base model" in words and "clearly better than the baseline" not in words


def test_still_improving_must_hold_for_the_repeats(said):
    records = [rated(0, [0.99] * 4), rated(1, [0.9, 0.8, 0.7, 0.6])]
    assert "still improving" in said(records)
    words = said(records + [rated(n, [0.9, 0.7, 0.8, 0.9], repeat_of=1) for n in (2, 3)], {"confirm": 1})
    assert "still improving" not in words and "Its mean score is 0.6667" in words and "and 3 seeds" in words


def test_bad_photos_are_mended_before_a_longer_or_wider_search(tmp_path):
    def advised(doubts):
        records = [rated(0, [0.99] * 4), rated(1, [0.9, 0.8, 0.7, 0.6])]
        photos = [PhotoNote(name="shaky.png", doubts=doubts)]
        sweep = results(tmp_path, records, base_judgement=Judgement(photos=photos))
        return str(next_step(sweep, decide(sweep)))

    assert "still improving" in advised([])
    assert "There are doubts about shaky.png" in advised(["It may be blurred."])


def test_a_baseline_that_wins_by_vetoes_is_not_called_the_best(said):
    records = [in_the_final(rated(0, [0.9]), {"drift": 0.01}), in_the_final(rated(1, [0.5]), {"drift": 0.3})]
    words = said(records, {"max_drift": 0.1}, final_round=FINAL)
    assert "the best of those that may win" in words and "Trial 1 may not win: its drift" in words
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
