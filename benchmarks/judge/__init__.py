"""The judge by itself, on pictures whose truth is known: drawn ones, and real ones."""
