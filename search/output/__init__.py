"""Show: the verdict in words, and every file and screen that derives from the records."""
