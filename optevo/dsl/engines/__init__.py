"""The two ways to run a program in JAX, and the optax transformation."""
