# A LoRA for Flux.1. The weights are gated: accept their licence, and run `hf auth login`.
# Set data.path, try it with `diffsweep check`, then `diffsweep run`. Every key is in docs/sweep-file.md.
model: black-forest-labs/FLUX.1-dev  # a hub name, a diffusers folder or a .safetensors file
data:
  path: dog/  # your images, relative to this file
  prompt: a photo of sks dog  # for images with no caption
  resolution: 1024
  aspect_buckets: true  # keep each image's shape instead of cropping it square
  # class_prompt: a photo of a dog  # turns on DreamBooth's prior preservation
train:  # your recipe today; it runs as trial 0, the baseline
  learning_rate: 1e-4
  batch_size: 1  # images in an optimizer step
  lora_rank: 16  # lora_alpha follows it
  mixed_precision: bf16
  gradient_checkpointing: true  # slower, in much less memory
  guidance_scale: 1.0  # as most LoRA trainers use; diffusers' script uses 3.5
space:  # what to vary: any keys of train
  learning_rate: {loguniform: [2e-5, 2e-3]}
  batch_size: [1, 2, 4]
  lora_rank: [4, 16, 64]
  flow_shift: [1, 3]  # 3 trains more on high noise, as sampling does
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  trials: 24  # the baseline included
  # max_images: 1600  # a full trial's length; the default follows the size of the data
  confirm: 3  # retrain the best three on other seeds, and pick by the mean
