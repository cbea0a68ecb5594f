# A full fine-tune of SD 1.5 with Lion, whose first step wrecked the model with no clear sign in the loss.
# Every trial's first update is checked. It is unclear which optimizer the rates were meant for, so both are searched.
model: stable-diffusion-v1-5/stable-diffusion-v1-5
data:
  path: images/  # with a caption beside each
  resolution: 512
train:
  method: full
  optimizer: lion
  learning_rate: 7e-7
  lr_end: 7e-9
  lr_scheduler: cosine_with_restarts
  lr_num_cycles: 20
  betas: [0.95, 0.98]
  weight_decay: 1e-2
  batch_size: 576
  micro_batch_size: 24
  mixed_precision: bf16
space:
  optimizer:
    choice:
      lion: {learning_rate: {loguniform: [5e-8, 5e-6]}}
      adamw: {learning_rate: {loguniform: [3e-7, 3e-5]}}
  betas: [[0.95, 0.98], [0.9, 0.99], [0.9, 0.999]]
  warmup_images: [0, 5760]
search:
  trials: 16
  max_images: 230400
  min_images: 14400
  confirm: 2
