"""Regularized evolution of programs: mutation, the cache, restarts and fitness."""
