"""Measuring a trained model: its score, its pictures, and its drift."""
