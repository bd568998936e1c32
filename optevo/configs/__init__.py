"""The schema of a config, the shipped presets, and the reading of both."""
