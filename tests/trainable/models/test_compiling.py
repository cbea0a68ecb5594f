import pytest
import torch

from tests.support.plans import finish


@pytest.mark.slow
def test_a_later_trial_with_another_rank_batch_and_rate_compiles_nothing(worker, tmp_path):
    graphs = []

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    plain, recipe = worker("flux")
    later = recipe.model_copy(update={"lora_rank": 24, "lora_alpha": 6, "batch_size": 3, "learning_rate": 0.02})
    expected = finish(plain, later, tmp_path / "plain")
    compiled, _ = worker("flux", resources={"compile": True})
    with torch.compiler.set_stance(force_backend=counting):
        finish(compiled, recipe, tmp_path / "first")
        first = len(graphs)
        assert finish(compiled, later, tmp_path / "later").best.score == pytest.approx(expected.best.score, abs=1e-5)
    assert len(graphs) == first > 0
