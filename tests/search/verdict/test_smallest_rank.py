"""The search for the smallest rank that draws as well as the winner, on made-up pictures."""

import numpy as np
import pytest
import torch

from search.planning.final_round import RacePlan
from search.verdict.decision import decide
from search.verdict.smallest_rank import smallest_rank
from tests.support.records import FINAL, in_the_final, judged, record, results
from trainable.formats.low_rank import cut_to_rank
from trainable.messages import Judgement
from trainable.runtime.judging import as_if_cut

WHOLE = np.array([0.6, 0.9, 0.7, 0.8] * 3)


def searched(folder, qualities_at):
    """The outcome, and the ranks that were asked for on the way."""
    winner = in_the_final(judged(record(0, [0.5], lora_rank=64), [list(WHOLE)]), {"qualities": list(WHOLE)})
    sweep, asked = results(folder, [winner], final_round=FINAL, race=RacePlan(sets=4)), []
    while request := (found := smallest_rank(sweep, decide(sweep))).lacking:
        asked.append(request.rank)
        sweep.records[0].rounds[request.name] = [Judgement(images=10, qualities=list(qualities_at(request.rank)))]
    return found, asked


@pytest.mark.parametrize("needed", [4, 8, 16, 32, 64])
def test_it_finds_the_smallest_good_rank_in_three_tries_at_most(tmp_path, needed):
    found, asked = searched(tmp_path, lambda rank: WHOLE * (0.98 if rank >= needed else 0.8))
    assert found.was_measured and found.rank == (needed if needed < 64 else None) and len(asked) <= 3


def test_a_cut_whose_pictures_differ_too_much_to_tell_is_not_called_as_good(tmp_path):
    found, _ = searched(tmp_path, lambda rank: WHOLE + np.resize([0.5, -0.52], 12))
    assert found.rank is None


def test_the_judge_sees_just_what_an_exported_cut_does():
    torch.manual_seed(0)
    weights = {"a.lora_A.weight": torch.randn(8, 5, 3, 3), "a.lora_B.weight": torch.randn(12, 8, 1, 1)}
    exported = cut_to_rank({name: weight.numpy() for name, weight in weights.items()}, 2).tensors

    def update(tensors):
        down, up = (torch.as_tensor(tensors[name]).flatten(1) for name in weights)
        return up @ down

    seen = as_if_cut(weights, 2)
    assert torch.allclose(update(seen), update(exported), atol=1e-5) and torch.linalg.matrix_rank(update(seen)) == 2
    assert [seen[name].shape for name in weights] == [weight.shape for weight in weights.values()]
