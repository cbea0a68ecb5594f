# An SDXL DreamBooth LoRA in fp16 that failed on resume with "Attempting to unscale FP16 gradients".
# Here the trained weights are fp32 and are restored in place: stop this sweep at any time, and run it again.
model: stabilityai/stable-diffusion-xl-base-1.0
vae: madebyollin/sdxl-vae-fp16-fix
data:
  path: dog/
  prompt: a photo of sks dog
  resolution: 1024
train:
  optimizer: adamw_8bit  # needs bitsandbytes
  learning_rate: 1e-4
  batch_size: 4
  micro_batch_size: 1
  mixed_precision: fp16
  gradient_checkpointing: true
space:
  learning_rate: {loguniform: [1e-5, 2e-3]}
  train_text_encoder: [false, true]
  optimizer: [adamw_8bit, adamw]
search:
  trials: 16
  max_images: 2048
  min_images: 128
  confirm: 3
