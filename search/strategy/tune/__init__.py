"""The decisions as Ray Tune's searchers and schedulers. They read the records, and know nothing of slots."""
