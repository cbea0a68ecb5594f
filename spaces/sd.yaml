# A LoRA for Stable Diffusion 1.x or 2.x.
# Edit samples.prompts first: the winner is the recipe that draws them best.
# Then try it with `diffsweep check`, and `diffsweep run`. Every key is in docs/sweep-file.md.
model: stable-diffusion-v1-5/stable-diffusion-v1-5  # a hub name, a diffusers folder or a .safetensors file
data:
  path: dog/  # your images, relative to this file
  prompt: a photo of sks dog  # for images with no caption
  resolution: 512
  aspect_buckets: true  # keep each image's shape instead of cropping it square
  # class_prompt: a photo of a dog  # turns on DreamBooth's prior preservation
train:  # your recipe today; it runs as trial 0, the baseline
  # It starts as the usual recipe of sd-scripts and ai-toolkit.
  learning_rate: 1e-4
  batch_size: 1  # images in an optimizer step
  lora_rank: 16  # lora_alpha follows it
  lora_targets: blocks
  lora_init: kaiming  # as in kohya and ai-toolkit, so that rates carry over
  mixed_precision: bf16  # fp16 on cards older than Ampere
space:  # what to vary: any keys of train
  learning_rate: {loguniform: [5e-5, 1e-2]}
  batch_size: [1, 2, 4]
  lora_rank: [4, 16, 64]
  lora_targets: [attention, attention+ff, blocks]  # the widest that kohya's scripts can load
  background: [learned, ignored, tinted]  # whether it learns what is around your subject
  # prior_loss_weight: [0, 0.25, 1]  # with data.class_prompt
  # snr_gamma: [none, 5]
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  objective: pictures  # or loss, which draws none until the end
  trials: auto  # until nothing is left to gain; or a number, the baseline included
  reduction_factor: 3  # where trials are compared, the best third go on
  # max_images: 1600  # a trial's length; without this line, a leader that is still improving trains on
  # confirm: 3  # retrain the best three on other seeds, and pick by the mean
samples:
  prompts:  # your subject in settings that the photos don't show
    - a photo of sks dog on a beach
    - a photo of sks dog in the snow
    - a photo of sks dog in a forest
    - a photo of sks dog in a city at night
  steps: 20
  # guidance_scale: 5  # the default is the pipeline's
