"""Read and plan: from the YAML that a user wrote to a checked plan, or to every mistake with its line."""
