"""Measuring a trained model: the score, samples, drift and likeness."""
