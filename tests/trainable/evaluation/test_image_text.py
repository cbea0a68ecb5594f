"""A CLIP or SigLIP model as the judge of prompts."""

import pytest
import torch
import transformers

import search
from benchmarks.world.jobs import CAT
from benchmarks.world.scenes import photograph
from tests.support import tiny
from trainable.evaluation.image_text import ImageTextModel

PICTURE = photograph(CAT.scenes()[0])


def image_text_model(folder, kind):
    text, tokenizer = tiny.clip()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = getattr(transformers, f"{kind}Config")(
        text_config=sizes | {"vocab_size": len(tokenizer), "eos_token_id": text.config.eos_token_id},
        vision_config=sizes | {"patch_size": 56},
    )
    stock = transformers.AutoModel.from_config(config).eval()
    processor = getattr(transformers, f"{kind}Processor")(
        getattr(transformers, f"{kind}ImageProcessorPil")(), tokenizer
    )
    stock.save_pretrained(folder), processor.save_pretrained(folder)
    return stock, processor


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_it_fits_prompts_to_a_picture_as_its_own_logits_do(tmp_path, kind):
    stock, processor = image_text_model(tmp_path, kind)
    prompts, length = ["sand", "snow", "a toy"], stock.config.text_config.max_position_embeddings
    inputs = processor(text=prompts, images=PICTURE, padding="max_length", max_length=length, return_tensors="pt")
    model = ImageTextModel(str(tmp_path))
    fits = torch.cat([model.prompt(prompt) for prompt in prompts]) @ model.pictures([PICTURE])[0]
    logits = stock(**inputs).logits_per_image[0]
    torch.testing.assert_close((fits - fits[0]) * stock.logit_scale.exp(), logits - logits[0], atol=1e-4, rtol=0)
    models = {"likeness_model": tiny.dino(tmp_path / "dino"), "prompt_model": tmp_path}
    assert search.judge(PICTURE, [PICTURE], "a toy on sand", **models).prompt_following[0] < 0.01  # it is the photo


def test_the_end_of_a_long_prompt_is_read(tmp_path):
    image_text_model(tmp_path, "CLIP")
    model = ImageTextModel(str(tmp_path))
    on_sand, in_snow = (model.prompt("a toy " * 100 + ending) for ending in ("on sand", "in snow"))
    assert torch.equal(on_sand[0], in_snow[0]) and not torch.equal(on_sand[-1], in_snow[-1])
