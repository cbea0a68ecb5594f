"""The advice that comes with a verdict."""

from search.output.findings import findings
from search.strategy.verdict import judge
from tests.support.records import record, results


def test_an_edge_and_an_unfinished_descent_come_with_what_to_try(tmp_path):
    winner = record(2, [0.9, 0.8, 0.7, 0.6], learning_rate=0.08, batch_size=2)
    sweep = results(tmp_path, [record(0, [0.9]), record(1, [0.9], learning_rate=1e-3), winner])
    edge, length = findings(sweep, judge(sweep))
    assert "top of its range" in edge.text and "learning_rate: {loguniform: [1e-05, 1]}" in edge.action
    assert "still improving" in length.text and "search.max_images=80" in length.action


def test_a_tie_won_on_speed_names_the_lowest_score_and_widens_no_range_away_from_it(tmp_path):
    def advice(rate_of_the_lowest_score):
        fastest = record(0, [0.71], seconds=5, scatter=0.2, learning_rate=1e-5)
        lowest = record(1, [0.70], seconds=20, scatter=0.2, learning_rate=rate_of_the_lowest_score)
        sweep = results(tmp_path, [fastest, lowest, record(2, [0.95], "pruned", learning_rate=1e-2, batch_size=2)])
        return " ".join(finding.action for finding in findings(sweep, judge(sweep)))

    assert "--trial 1" in advice(1e-3) and "Widen" not in advice(1e-3)
    assert "learning_rate: {loguniform: [1e-06, 0.1]}" in advice(1.5e-5)


def test_a_key_that_was_never_varied_is_named_and_not_called_an_edge(tmp_path):
    walk = [record(n, [n / 4], learning_rate=1e-2 / n, batch_size=4) for n in (1, 2)]
    sweep = results(tmp_path, [record(0, [0.9]), *walk])
    assert [finding.text for finding in findings(sweep, judge(sweep))] == [
        "The search ended before it varied batch_size."
    ]
