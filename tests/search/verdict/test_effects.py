"""What the verdict says of keys that pictures couldn't compare, or that can change nothing."""

from search.output.what_mattered import mattered_in_brief, mattered_in_full
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.verdict.decision import decide
from search.verdict.effects import untried_keys
from tests.support.records import FINAL, in_the_final, judged, record, results
from trainable.config import Recipe
from trainable.messages import Assumptions

RATES = {"loguniform": ["1e-4", "1e-2"]}
NOTHING, GOOD = [-0.01, 0.01] * 4, [0.6, 0.8] * 4


def slow_to_show(trial, **recipe):
    return judged(record(trial, [0.8, 0.7, 0.6, 0.6], **recipe), [NOTHING, GOOD, GOOD, GOOD])


def of_a_style(folder, records):
    space = {"learning_rate": RATES, "background": ["learned", "tinted"], "beta2": ["0.99", "0.999"]}
    return results(folder, records, space=space, assumptions=Assumptions(likeness_of={"": "style"}))


def test_a_trial_that_was_stopped_before_pictures_showed_anything_is_told_of_by_its_score(tmp_path):
    leader = {"learning_rate": 1e-3, "lora_rank": 64}
    records = [
        slow_to_show(0, learning_rate=1e-4),
        slow_to_show(1, **leader),
        judged(record(2, [0.98], "pruned", **leader | {"lora_rank": 16}), [NOTHING]),
    ]
    sweep = results(tmp_path, records, space={"learning_rate": RATES, "lora_rank": ["16", "64"]})
    assert [str(finding) for finding in mattered_in_full(sweep, decide(sweep))] == [
        "lora_rank may have mattered: by the score at 10 images, where lower is better, 64 had 0.800, and 16 had 0.980."
    ]
    assert "Perhaps lora_rank (64 had a better score than 16)" in mattered_in_brief(sweep, decide(sweep))


def test_for_a_style_the_background_is_not_searched_and_the_verdict_says_why(tmp_path):
    def next_values(records):
        sweep = of_a_style(tmp_path, records)
        guide = Guide(sweep.manifest.search_space, Recipe(), max_images=40, by_pictures=True).without_idle_keys(sweep)
        return guide.propose([Attempt.of(each) for each in records])

    baseline = slow_to_show(0, learning_rate=1e-4)
    assert next_values([baseline])["background"] == "learned"
    started_before_it_was_known = slow_to_show(1, learning_rate=1e-3, background="tinted")
    assert next_values([baseline, started_before_it_was_known])["background"] == "tinted"

    sweep = of_a_style(tmp_path, [baseline, started_before_it_was_known])
    assert "background" not in untried_keys(sweep) and "beta2" in untried_keys(sweep)
    assert "background changes nothing here, since a style is learned" in mattered_in_brief(sweep, decide(sweep))


def test_the_rate_that_mattered_is_the_winners_though_another_led_the_search(tmp_path):
    def finalist(trial, rate, in_the_search, finally_):
        made = judged(record(trial, [0.6], learning_rate=rate), [[in_the_search + each for each in (-0.1, 0.1) * 4]])
        return in_the_final(made, {"qualities": [finally_ + each * (-1) ** trial for each in (-0.1, 0.1) * 4]})

    records = [
        finalist(0, 1e-4, 0.1, 0.1),
        finalist(1, 6e-4, 0.83, 0.89),
        finalist(2, 3e-4, 0.84, 0.85),
        judged(record(3, [0.9], "diverged", learning_rate=1e-2), [NOTHING]),
    ]
    sweep = results(tmp_path, records, space={"learning_rate": RATES}, final_round=FINAL)
    verdict = decide(sweep)
    assert verdict.winner.trial == 1 and "learning_rate (0.0006 did better than" in mattered_in_brief(sweep, verdict)
