"""What the trainers have in common: each `set_` function fills one part of a job from values that a reader found."""
