# A quick, easy job with no GPU: teach a small model of our own one particular cat, from 12 photos in four places.
model: builtin:toybox
data:
  path: builtin:cat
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
  lora_targets: [attention, attention+ff, blocks]
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  objective: pictures
  trials: auto
  max_images: 768
  reduction_factor: 3
samples:
  prompts:  # no photo shows these places
    - a photo of a sks cat on the beach
    - a photo of a sks cat in the snow
    - a photo of a sks cat in the forest
    - a photo of a sks cat at night
  steps: 8
  guidance_scale: 2.5
