"""Other trainers' files, a module each: `read` gives their recipe in our terms, and `write` ours in theirs."""
