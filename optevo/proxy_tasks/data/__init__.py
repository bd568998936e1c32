"""The data of the built-in tasks: small sets in the package, and full-size ones on request."""
