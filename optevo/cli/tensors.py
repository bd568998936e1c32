"""`optevo tensors`."""

from dataclasses import asdict

from optevo.cli.common import JsonOption, app, print_json
from optevo.cli.options import Task


@app.command()
def tensors(task: Task, as_json: JsonOption = False) -> None:
    """Show the role and the layout that are inferred for each of a task's weight tensors."""
    from optevo.api.models import tensors

    found = tensors(task)
    if as_json:
        print_json([asdict(tensor) for tensor in found])
    else:
        print(found)
