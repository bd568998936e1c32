"""The jobs that answer one question by training: compare, sweep and simplify."""
