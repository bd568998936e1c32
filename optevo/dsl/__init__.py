"""The language of update rules. Only `traced`, `interpreter` and `transformation` import JAX."""
