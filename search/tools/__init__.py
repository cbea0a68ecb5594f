"""The commands that stand beside a sweep: `diagnose` and `find-lr`."""
