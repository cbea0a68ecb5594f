"""A shell file that runs one of diffusers' example scripts for a LoRA."""
