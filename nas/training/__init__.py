"""One training of one network. Knows nothing of the search."""
