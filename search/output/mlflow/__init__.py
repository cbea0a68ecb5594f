"""The records as MLflow runs, and its UI."""
