"""Running a sweep on Ray: Tune drives the trials, and warm Ray Train groups, the slots, train them."""

import os

# Ray reads these when it is imported or started.
os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
os.environ.setdefault("RAY_DEDUP_LOGS_SKIP_REGEX", "^")  # the raylet's notices ignore log_to_driver
