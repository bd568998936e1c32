"""Training by PyTorch itself."""
