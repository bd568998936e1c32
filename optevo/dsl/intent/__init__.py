"""Tells a rule that was written for this language from one that follows other conventions."""
