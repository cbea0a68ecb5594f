"""Walks through `diffsweep ui` in Chromium as docs/results.md describes it, and saves a screenshot of each step.

python -m benchmarks.mlflow_ui RESULTS SCREENSHOTS      after `make demo`
"""
