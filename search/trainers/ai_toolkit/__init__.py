"""ai-toolkit's job file."""
