"""Validation on ever larger tasks: rungs, verdicts and replay."""
