# Textual inversion with prior preservation and a one-cycle schedule, where the peak rate was anyone's guess.
# Run `diffsweep find-lr` on this file first, and paste its range under `space`.
model: stable-diffusion-v1-5/stable-diffusion-v1-5  # a velocity model, such as SD 2.1 at 768, works alike
data:
  path: toy/
  prompt: a photo of <my-toy>
  class_prompt: a photo of a toy
  resolution: 512
train:
  method: textual_inversion
  placeholder_token: <my-toy>
  initializer_token: toy
  learning_rate: 5e-4
  lr_scheduler: one_cycle
  mixed_precision: bf16
space:
  learning_rate: {loguniform: [1e-4, 1e-1]}
  prior_loss_weight: [0.1, 0.5, 1]
  batch_size: [1, 2, 4]
search:
  trials: 16
  max_images: 2400
  min_images: 720  # where one_cycle peaks
  reduction_factor: 2
  confirm: 3
