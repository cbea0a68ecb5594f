import torch
from diffusers.models.attention import BasicTransformerBlock

from trainable.training.step import step_alone


def test_a_later_trial_with_another_rank_alpha_and_batch_compiles_nothing(worker, monkeypatch):
    monkeypatch.setattr("trainable.models.compiling.has_a_compiler", lambda: True)  # the backend below needs none
    graphs = []

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    def gradients(loaded, recipe):
        with loaded.warm.training(recipe) as (_, trainer):
            step_alone(trainer, range(recipe.batch_size))
            return trainer.gradients

    plain, recipe = worker("sd")
    later = recipe.model_copy(update={"lora_rank": 24, "lora_alpha": 6, "batch_size": 3})
    compiled, _ = worker("sd", resources={"compile": True})
    blocks = [each for each in compiled.warm.model.denoiser.modules() if each._compiled_call_impl]
    kept = next(each for each in blocks if isinstance(each, BasicTransformerBlock))
    for block in set(blocks) - {kept}:  # each shape takes seconds to trace
        block._compiled_call_impl = None
    with torch.compiler.set_stance(force_backend=counting):
        gradients(compiled, recipe)
        assert len(graphs) == 1
        torch.testing.assert_close(gradients(compiled, later), gradients(plain, later))
    assert len(graphs) == 1
