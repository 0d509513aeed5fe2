"""What to train next: trials, rungs, the comparison and the ablation."""
