"""The warm worker that serves job after job, and its Ray Train loop."""
