"""`pick`: a person chooses the winner, by a blind vote or by its number."""
