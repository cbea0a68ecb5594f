# The demo: teach a small model of our own one particular cat, from 8 photos that all show one room. It needs no GPU.
model: builtin:toybox
data:
  path: builtin:cat-indoors
  prompt: a photo of a sks cat
train:  # the usual recipe for Stable Diffusion, which runs as trial 0
  learning_rate: 2e-4  # twice the usual 1e-4, for four times the batch
  batch_size: 4
  lora_rank: 16
  lora_targets: blocks
  lora_init: kaiming
space:  # wide on purpose: the top of this range diverges
  learning_rate: {loguniform: [1e-4, 1e-1]}
  batch_size: [4, 8]
  lora_rank: [4, 16, 64]
  background: [learned, tinted]
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  objective: pictures
  trials: auto
  max_images: 1600  # as usual for Stable Diffusion
  reduction_factor: 3
samples:
  prompts:  # no photo shows these places
    - a photo of sks cat on a beach
    - a photo of sks cat in snow
    - a photo of sks cat in a forest
    - a photo of sks cat in a desert
  steps: 8
  guidance_scale: 2.5
