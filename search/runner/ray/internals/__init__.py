"""Every use of Ray's private names. They are why pyproject.toml allows only the releases that the tests have run on."""
