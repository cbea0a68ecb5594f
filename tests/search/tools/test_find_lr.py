"""`find-lr`."""

import pytest

from tests.support.plans import plan_of


@pytest.mark.slow
def test_find_lr_prints_a_line_to_paste_and_draws_a_plot(sweep_file, cli, tmp_path):
    line = cli("find-lr", path := sweep_file()).splitlines()[-1].strip()
    rates = plan_of(path, "space." + line.replace(": ", "=", 1)).file.space["learning_rate"]
    assert rates.log and 10 < rates.high / rates.low <= 100
    assert (tmp_path / "results" / "sweep" / "find-lr.png").read_bytes().startswith(b"\x89PNG")
