# A LoRA for an 8-channel edit model, such as InstructPix2Pix.
# Set data.path, try it with `diffsweep check`, then `diffsweep run`. Every key is in docs/sweep-file.md.
model: timbrooks/instruct-pix2pix  # a hub name, a diffusers folder or a .safetensors file
data:
  path: pairs/  # holds source/ and target/, with the same file names
  prompt: make it a watercolour  # the instruction, for pairs with no caption
  resolution: 512
  aspect_buckets: true  # keep each image's shape instead of cropping it square
train:  # your recipe today; it runs as trial 0, the baseline
  # No LoRA trainer has this model, so it starts as SD does, at the rate of diffusers' script for it.
  learning_rate: 5e-5
  batch_size: 1  # images in an optimizer step
  lora_rank: 16  # lora_alpha follows it
  lora_targets: blocks
  mixed_precision: bf16  # fp16 on cards older than Ampere
space:  # what to vary: any keys of train
  learning_rate: {loguniform: [1e-5, 2e-3]}
  batch_size: [1, 2, 4]
  lora_rank: [4, 16, 64]
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  trials: auto  # until nothing is left to gain; or a number, the baseline included
  # max_images: 3000  # a trial's length; without this line, a leader that is still improving trains on
  # confirm: 3  # retrain the best three on other seeds, and pick by the mean
