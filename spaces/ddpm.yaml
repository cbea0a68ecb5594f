# A LoRA for an unconditional pixel model.
# Set data.path, try it with `diffsweep check`, then `diffsweep run`. Every key is in docs/sweep-file.md.
model: google/ddpm-cifar10-32  # a hub name, a diffusers folder or a .safetensors file
data:
  path: images/  # your images, relative to this file
  resolution: 32
train:  # your recipe today; it runs as trial 0, the baseline
  # No LoRA trainer has this model, so it starts as SD does, at the rate of diffusers' script for it.
  learning_rate: 1e-4
  batch_size: 4  # images in an optimizer step
  lora_rank: 16  # lora_alpha follows it
  lora_targets: blocks
space:  # what to vary: any keys of train
  learning_rate: {loguniform: [1e-4, 3e-2]}
  batch_size: [2, 4, 8]
  lora_rank: [4, 16, 64]
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  trials: auto  # until nothing is left to gain; or a number, the baseline included
  # max_images: 1600  # a trial's length; without this line, a leader that is still improving trains on
  # confirm: 3  # retrain the best three on other seeds, and pick by the mean
