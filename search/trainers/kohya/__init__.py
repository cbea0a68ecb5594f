"""kohya's sd-scripts, and the two trainers that share its keys: musubi-tuner and kohya_ss."""
