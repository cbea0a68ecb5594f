"""Decide what won, and what must be judged before that is known. Nothing here trains or writes."""
