"""`find-lr`."""

import pytest

from tests.support.plans import plan_of
from tests.support.sweeps import sweep_here


@pytest.mark.slow
def test_the_range_to_paste_trains_better_than_rates_far_below_it_or_above_it(sweep_file, cli, tmp_path, no_charts):
    path = sweep_file(search={"max_images": 128}, samples={"count": 0})
    line = cli("find-lr", path).splitlines()[-1].strip()
    rates = plan_of(path, "space." + line.replace(": ", "=", 1)).file.space["learning_rate"]

    def cost_at(rate):
        return sweep_here(path, f"name=at-{rate:g}", f"train.learning_rate={rate:g}").records[0].cost

    inside = cost_at((rates.low * rates.high) ** 0.5)
    assert inside < cost_at(rates.low / 3) < 1 and inside < cost_at(rates.high * 3)
    assert (tmp_path / "results" / "sweep" / "find-lr.png").read_bytes().startswith(b"\x89PNG")
