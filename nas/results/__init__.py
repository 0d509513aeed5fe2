"""The run folder and the views of it. Never trains."""
