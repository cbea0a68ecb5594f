# An example on released weights: teach a CIFAR-10 model to draw handwritten digits. It needs no GPU.
name: digits
model: google/ddpm-cifar10-32
data:
  path: builtin:digits
  resolution: 16
  validation: 6
train:  # the usual recipe, which runs as trial 0
  learning_rate: 1e-4
  batch_size: 4
  lora_rank: 4
space:  # wide on purpose: the top of this range diverges
  learning_rate: {loguniform: [3e-4, 2e-1]}
  batch_size: [2, 4, 8]
  lora_rank: [4, 16, 64]
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  trials: 16  # more than it needs, so that Optuna's part of the search shows too
  max_images: 192
  min_images: 32
  reduction_factor: 3
  validate_every: 96
samples:
  count: 4
  steps: 12
