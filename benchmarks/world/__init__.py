"""A small world of drawn pictures whose content a program can read back, with a model and jobs to fine-tune it on."""
