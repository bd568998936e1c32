"""How anything is trained: contestants, trials, the backends, tuning and gain."""
