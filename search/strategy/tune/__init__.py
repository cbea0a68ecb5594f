"""The decisions as Ray Tune's searchers and schedulers. They run in any Tuner, and know nothing of slots."""
