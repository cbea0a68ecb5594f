"""AdamW with its state in 8 bits (Dettmers et al. 2022), from bitsandbytes."""

from bitsandbytes.optim import AdamW8bit

from trainable.optim import OptimizerCode

CODE = OptimizerCode(
    lambda groups, recipe: AdamW8bit(
        groups, betas=recipe.betas, eps=recipe.adam_epsilon, weight_decay=recipe.weight_decay
    )
)
