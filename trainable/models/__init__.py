"""Finding a model, loading its parts, and its loss."""
