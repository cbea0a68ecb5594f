"""Plan: from a sweep file, its model and its data to all that a run will do. `init` writes such a file."""
