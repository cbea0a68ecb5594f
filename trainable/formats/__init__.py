"""Reading and writing files: text as people save it, weights, and other tools' layouts."""
