"""The `optevo` command. Each module here adds commands, which are thin layers over the API."""

import sys
from importlib import import_module
from pkgutil import iter_modules

from optevo.cli.common import NO_VERDICT, app
from optevo.errors import InputError, MachineError

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def main() -> None:
    try:
        app()
    except (InputError, MachineError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else NO_VERDICT)
