"""A run: its resolved settings, its folder, the executor of its jobs, and its records."""
