"""A run folder: typed records, their tables, and migrations from earlier formats."""
