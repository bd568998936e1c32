"""The whole jobs, as the commands and a user's own code call them."""
