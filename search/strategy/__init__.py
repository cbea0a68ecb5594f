"""Decide what to try, what to stop and what won. Records in, decisions out: nothing here trains or writes."""
