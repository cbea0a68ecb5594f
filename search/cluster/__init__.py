"""Running a sweep on Ray: Tune drives the trials, and warm Ray Train groups run them."""

import os

# Ray reads these when it is imported or started, and this package is the only one that does either.
os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")  # the newer progress output can't be silenced
os.environ.setdefault("RAY_DEDUP_LOGS_SKIP_REGEX", "^")  # the raylet's notices ignore log_to_driver
os.environ.setdefault("RAY_CHDIR_TO_TRIAL_DIR", "0")
os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
os.environ.setdefault("TUNE_DISABLE_SIGINT_HANDLER", "1")
os.environ.setdefault("TUNE_GLOBAL_CHECKPOINT_S", "1e9")  # the records are the only state
os.environ.setdefault("TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S", "1e9")
