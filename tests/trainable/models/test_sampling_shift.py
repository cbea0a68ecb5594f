"""`samples.flow_shift`, on a scheduler whose config was saved from another's."""

import shutil

import numpy as np
from diffusers import FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler

from trainable.cache.encodings import Prompt
from trainable.messages import Sampling
from trainable.models.noise import FlowMatching


def test_it_counts_though_the_config_has_kept_another_schedulers_key(worker, model, tmp_path):
    plain = shutil.copytree(model("z_image"), tmp_path / "plain")
    converted = shutil.copytree(plain, tmp_path / "converted")
    FlowMatchEulerDiscreteScheduler(shift=3).save_pretrained(plain / "scheduler")
    unipc = UniPCMultistepScheduler(flow_shift=3, use_flow_sigmas=True, prediction_type="flow_prediction")
    FlowMatchEulerDiscreteScheduler.from_config(unipc.config, shift=3).save_pretrained(converted / "scheduler")

    def drawn(folder, shift):
        cache = worker("z_image", model=str(folder))[0].warm.cache
        cache.fill_text(map(Prompt, ["a toy", ""]))
        [picture] = cache.draw(["a toy"], [1], 16, Sampling(4, flow_shift=shift))
        return np.array(picture)

    expected = drawn(plain, 9)
    assert not np.array_equal(drawn(plain, None), expected)
    assert np.array_equal(drawn(converted, 9), expected)


def test_training_takes_the_shift_that_such_a_scheduler_reads(tmp_path):
    unipc = UniPCMultistepScheduler(flow_shift=3, use_flow_sigmas=True, prediction_type="flow_prediction")
    FlowMatchEulerDiscreteScheduler.from_config(unipc.config, shift=5).save_pretrained(tmp_path)
    euler = FlowMatchEulerDiscreteScheduler.from_pretrained(tmp_path)
    assert (FlowMatching(unipc.config, "cpu").shift, FlowMatching(euler.config, "cpu").shift) == (3, 5)
