"""Trees as torch modules."""
