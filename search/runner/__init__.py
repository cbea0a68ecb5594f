"""Train: the sweep's trials and judging jobs, on Ray or in this process."""
