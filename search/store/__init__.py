"""The truth: a sweep's records and files. Everything else that is shown or decided derives from them."""
