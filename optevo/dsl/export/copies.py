"""Copies definitions of this package into an exported file, as they are written.

They are read as text, since importing some of them would load JAX or PyTorch.
"""

import ast
import re
import sys
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path


class Copies:
    """The definitions `module:name`, and all that they use, each before its first use."""

    def __init__(self, *wanted: str) -> None:
        self.sources: dict[str, str] = {}
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._seen: set[tuple[str, str]] = set()
        for each in wanted:
            module, name = each.split(":")
            self._add(f"optevo.dsl.{module}", name)

    @property
    def names(self) -> set[str]:
        """All that they bring into the file."""
        return {*self.sources, *self._imports}.union(*self._imports.values())

    def standard_imports(self, *lines: str) -> list[str]:
        """From Python's own library, merged with the statements `lines`. The file has the rest."""
        imports = defaultdict(set, {module: set(x) for module, x in self._imports.items()})
        for words in map(str.split, lines):
            imports[words[1]].update(words[3:] or [""])
        modules = sorted(imports.keys() & sys.stdlib_module_names)
        return [f"import {module}" for module in modules if "" in imports[module]] + [
            f"from {module} import {', '.join(sorted(names))}"
            for module in sorted(x for x in imports if x.split(".")[0] in sys.stdlib_module_names)
            if (names := imports[module] - {""})
        ]

    def _add(self, module: str, name: str) -> None:
        lines, definitions = _read(module)
        if (module, name) in self._seen or name not in definitions or name == "InputError":
            return
        self._seen.add((module, name))
        match node := definitions[name]:
            case ast.Import():
                self._imports[name].add("")
            case ast.ImportFrom(str(source)) if source.startswith("optevo."):
                self._add(source, name)
            case ast.ImportFrom(str(source)):
                self._imports[source].add(name)
            case _:
                for used in ast.walk(node):
                    if isinstance(used, ast.Name):
                        self._add(module, used.id)
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                text = "\n".join(lines[first - 1 : node.end_lineno])
                assert name not in self.sources, f"two copied modules define {name}"
                self.sources[name] = re.sub(r"\bInputError\b", "ValueError", text)


@cache
def copies_of(*wanted: str) -> Copies:
    return Copies(*wanted)


@cache
def _read(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    spec = find_spec(module)
    assert spec and spec.origin
    text = Path(spec.origin).read_text("utf-8")
    definitions: dict[str, ast.stmt] = {}
    for node in ast.parse(text).body:
        match node:
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                definitions |= {alias.asname or alias.name: node for alias in aliases}
            case (
                ast.FunctionDef(name)
                | ast.ClassDef(name)
                | ast.Assign([ast.Name(name)])
                | ast.AnnAssign(ast.Name(name))
            ):
                definitions[name] = node
    return text.splitlines(), definitions
