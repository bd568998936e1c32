"""Makes `python -m optevo` the `optevo` command."""

from optevo.cli import main

if __name__ == "__main__":
    main()
