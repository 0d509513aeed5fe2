"""The cost-aware sampler and its surrogate. They know Optuna, and nothing of networks."""
