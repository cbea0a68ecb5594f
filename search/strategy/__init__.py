"""Decide what to try and what to stop. Records in, decisions out: nothing here trains or writes."""
