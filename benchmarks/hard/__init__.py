"""Jobs as people really have them, on which the usual recipe struggles, and what a sweep makes of those."""
