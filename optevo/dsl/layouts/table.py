"""What was inferred, in a form to print."""

from math import prod

from optevo.dsl.tensors import Tensor


class Tensors(tuple[Tensor, ...]):
    """A model's tensors, in the order of its parameters. It prints as a table."""

    def __repr__(self) -> str:
        rows = [["tensor", "shape", "role", "inputs", "outputs", "seen as", "in doubt"]]
        for x in self:
            shape = f"{x.shape} as {x.view}" if x.view else str(x.shape)
            axes = [",".join(map(str, side)) for side in (x.inputs, x.outputs)]
            seen = f"{prod(x.stack)} of " * bool(x.stack) + " x ".join(map(str, x.layer))
            rows.append([x.name, shape, x.role, *axes, seen, ", ".join(x.doubts)])
        if not any(x.doubts for x in self):
            rows[0][-1] = ""
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
