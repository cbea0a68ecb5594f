# An IP-Adapter for SD3 turned to mush after 2,000 to 3,000 steps at batch 40 and rate 5e-6, and was stable at
# batch 4 and 8e-7. Rate and batch are searched together, at equal images seen.
model: stabilityai/stable-diffusion-3-medium-diffusers
image_encoder: google/siglip-so400m-patch14-384
data:
  path: images/  # with a caption beside each
  resolution: 1024
train:
  method: ip_adapter
  learning_rate: 5e-6
  batch_size: 40
  caption_dropout: 0.1
  weighting_scheme: logit_normal
  precondition_outputs: true
  mixed_precision: bf16
  gradient_checkpointing: true
space:
  learning_rate: {loguniform: [3e-7, 3e-4]}
  batch_size: [4, 16, 40, 80]
  weighting_scheme: [logit_normal, sigma_sqrt]
search:
  trials: 20
  max_images: 128000  # past the 3,000 steps of 40 at which it failed
  min_images: 8000
  confirm: 2
resources:
  workers_per_trial: 4
