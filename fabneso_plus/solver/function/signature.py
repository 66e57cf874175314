"""The signature of a Python solver, parsed from its source."""

import ast
import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import digits
from typing import Any, Self

from fabneso_plus.errors import InputError, suggest_name


@dataclass(frozen=True)
class FunctionSignature:
    """A function's parameters. The source is not imported, as a laptop may lack its libraries.

    Attributes:
        defaults: Each parameter's literal default, or None.
        string_literals: The identifier-like strings in the file, which may be keys of ``**kwargs``.
    """

    defaults: Mapping[str, Any]
    required: tuple[str, ...]
    has_var_keyword: bool
    string_literals: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: Path, name: str) -> Self:
        if not path.is_file():
            raise InputError(f"The solver's file {path} does not exist.")
        try:
            tree = ast.parse(path.read_bytes(), str(path))
        except SyntaxError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        if name not in functions:
            # An assigned or imported callable has an unknown signature.
            fields = ("id", "name", "asname")
            if any(getattr(node, key, None) == name for node in ast.walk(tree) for key in fields):
                return cls({}, (), has_var_keyword=True)
            raise InputError(f"{path} has no function '{name}'. {suggest_name(name, functions)}")
        arguments = functions[name].args
        positional = [*arguments.posonlyargs, *arguments.args]
        padding = [None] * (len(positional) - len(arguments.defaults))
        names = [argument.arg for argument in (*positional, *arguments.kwonlyargs)]
        nodes = [*padding, *arguments.defaults, *arguments.kw_defaults]
        defaults = dict(zip(names, nodes, strict=True))
        literals = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        return cls(
            {k: v.value if isinstance(v, ast.Constant) else None for k, v in defaults.items()},
            tuple(key for key, node in defaults.items() if node is None),
            arguments.kwarg is not None,
            frozenset(text for text in literals if isinstance(text, str) and text.isidentifier()),
        )

    def is_probable_typo(self, name: str) -> bool:
        """Return whether `name` nearly matches a string literal, other than in a numeric suffix."""
        matches = difflib.get_close_matches(name, self.string_literals, cutoff=0.8)
        return any(match.rstrip(digits) != name.rstrip(digits) for match in matches)
