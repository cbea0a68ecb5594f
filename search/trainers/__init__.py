"""Other trainers' configs, logs, output folders and processes.

`imports.py` reads a config as a `TrainingJob`, and `writing.py` writes one as a config. Each trainer has a reader, and
may have a writer for new files and an editor for a user's own. `translation/` has what those share.
"""
