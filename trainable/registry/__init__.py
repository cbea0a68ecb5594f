"""What can be trained, and how: one line a family, method and optimizer. It needs no torch, so planning is quick."""
