"""What `nas.export` and `nas.predict` do with a finished network."""
