"""Weights & Biases as a view of the run folder. Only a separate process imports `wandb`."""
