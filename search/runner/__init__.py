"""Train: the sweep's loop, in this process or on Ray."""
