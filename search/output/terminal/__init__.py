"""What is printed before, during and after a sweep."""
