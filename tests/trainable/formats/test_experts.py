"""Which files are the two halves of one adapter."""

from pathlib import PurePath

import pytest

from trainable.formats.experts import denoiser_of, in_pairs


@pytest.mark.parametrize(
    "adapters",
    [
        [["a/dog_high_noise", "a/dog_low_noise"], ["a/dog-HighNoise-20", "a/dog-LowNoise-20"]],
        [["high/dog", "low/dog"], ["out_high/cat_high", "out_low/cat_low"]],
        [["lr_high/dog_high", "lr_high/dog_low"], ["lr_low/dog_high", "lr_low/dog_low"]],
        [["a/low_poly_high_noise", "a/low_poly_low_noise"], ["a/high_key_high_noise", "a/high_key_low_noise"]],
        [
            [
                f"{mark}_noise/2026010{day}_10-00-00/epoch{epoch}/adapter_model"
                for mark, day in (("high", 1), ("low", 2))
            ]
            for epoch in (10, 20)
        ],
        [["a/dog_high-10"], ["a/dog_low-12"], ["a/slowly"], ["lr_high/cat_high"], ["lr_low/cat_high"]],
    ],
)
def test_files_pair_up_only_with_their_other_half(adapters):
    adapters = [[PurePath(f"{name}.safetensors") for name in names] for names in adapters]
    assert in_pairs([path for paths in adapters for path in reversed(paths)]) == adapters
    assert all([denoiser_of(path) for path in paths] == [0, 1] for paths in adapters if len(paths) == 2)
