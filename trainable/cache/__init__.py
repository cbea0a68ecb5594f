"""What the base model computes once and all trials share: encoded data, and pictures that it draws."""
