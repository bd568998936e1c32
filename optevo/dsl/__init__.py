"""The language of update rules. Only `engines` imports JAX."""
