"""Training on a JAX task: the compiled loop, the engines inside it, and scoring."""
