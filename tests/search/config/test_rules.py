"""Checks between keys, and between the file and its model."""

import pytest

TOKEN = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy", "num_vectors": 2}


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("ddpm", TOKEN),
        ("sd3", TOKEN),
        ("flux", TOKEN),
        ("ddpm", {"train_text_encoder": True}),
        ("sd", {"method": "full", "train_text_encoder": True}),
        ("flux", {"snr_gamma": 5}),
        ("sd", {"weighting_scheme": "cosmap"}),
        ("sd", {"lora_targets": ["to_q", "nothing"]}),
        ("sd", {"lora_targets": ".*attn1"}),
    ],
)
def test_check_refuses_an_unsupported_pairing(sweep_file, cli, family, train):
    output = cli("check", sweep_file(family, train=train, data={"prompt": "a <toy>"}), status=2)
    assert any(f": train.{key}: " in output for key in train)
