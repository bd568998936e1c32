"""Validation on ever larger tasks, and the other jobs that compare programs by training."""
