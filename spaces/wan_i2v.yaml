# A LoRA for Wan 2.1 or 2.2, from a picture to video. Each clip starts from its own first frame.
# The winner is the recipe that best redraws the held-out clips from theirs.
# Try it with `diffsweep check`, and `diffsweep run`. Every key is in docs/sweep-file.md.
model: Wan-AI/Wan2.1-I2V-14B-480P-Diffusers  # a hub name or a diffusers folder
data:
  path: dog/  # your clips, relative to this file
  prompt: a photo of sks dog  # for those with no caption
  resolution: 640  # 640 has as many pixels as 480p
  frames: 33  # of a sample, and of each piece that a clip is cut into: 1, 5, 9 and so on
  aspect_buckets: true  # keep each image's shape instead of cropping it square
train:  # your recipe today; it runs as trial 0, the baseline
  # It starts as ai-toolkit's example for this model.
  learning_rate: 1e-4
  batch_size: 1  # images in an optimizer step
  lora_rank: 32  # lora_alpha follows it
  lora_targets: attention+ff
  lora_init: kaiming  # as in kohya and ai-toolkit, so that rates carry over
  mixed_precision: bf16
  gradient_checkpointing: true  # slower, in much less memory
  quantize: nf4  # for a card of 32 GB; `init` fits this to the card that it finds
space:  # what to vary: any keys of train
  learning_rate: {loguniform: [2e-5, 2e-3]}
  batch_size: [1, 2, 4]
  lora_rank: [8, 32, 64]
  lora_targets: [attention, attention+ff]
  flow_shift: [3, 5]  # a higher one trains more on high noise, as sampling does
  beta1: {uniform: [0.8, 0.95]}
  beta2: [0.98, 0.99, 0.999]
search:
  objective: pictures  # or loss, which draws none until the end
  trials: auto  # until nothing is left to gain; or a number, the baseline included
  reduction_factor: 3  # where trials are compared, the best third go on
  # max_images: 2000  # a trial's length; without this line, a leader that is still improving trains on
  # confirm: 3  # retrain the best three on other seeds, and pick by the mean
samples:
  steps: 20
  # guidance_scale: 5  # the default is the pipeline's
  # flow_shift: 5  # the default is the scheduler's
