"""The training step, and a trial around it."""
