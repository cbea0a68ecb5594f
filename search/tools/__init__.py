"""The commands that run no sweep, such as `sample`, `export` and `pick`."""
