"""From the YAML that a user wrote to checked values, or to every mistake in it with its line."""
