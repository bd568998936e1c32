"""The models of the built-in tasks, in plain JAX.

Weights are (inputs, outputs), convolution kernels (height, width, inputs, outputs), and biases and
gains are vectors.
"""
