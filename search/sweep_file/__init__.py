"""Read: from the YAML that a user wrote to its checked values, or to every mistake with its line."""
