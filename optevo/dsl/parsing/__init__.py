"""From the text that a person wrote to a checked program."""
