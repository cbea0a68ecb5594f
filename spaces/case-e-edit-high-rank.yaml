# A rank-256 LoRA on an 8-channel edit model, whose loss went from 0.11 to 0.51 in 200 steps and stayed finite.
# The baseline is stopped when that happens. The space holds the remedies in doubt: clipping, and the adapter's scale.
model: timbrooks/instruct-pix2pix  # put your own edit model here
data:
  path: pairs/  # source/ and target/, with the same file names
  prompt: make it a watercolour
  resolution: 1024
train:
  learning_rate: 1e-4
  batch_size: 2
  amsgrad: true
  max_grad_norm: none
  lora_rank: 256
  lora_alpha: 256
  lora_targets: '.*\.(to_q|to_k|to_v|to_out\.0|ff\.net\.0\.proj|ff\.net\.2)'
  mixed_precision: fp16
space:
  learning_rate: {loguniform: [5e-6, 3e-4]}
  max_grad_norm: [none, 0.1, 1]
  use_rslora:
    choice:
      false: {lora_alpha: [32, 128, 256]}
      true: {lora_alpha: [2, 8, 16]}  # the same scales, at rank 256
search:
  trials: 20
  max_images: 4800
  min_images: 300
  confirm: 3
