"""Fails if the top-level modules of a crate import one another in a circle. The arguments are crates' source folders."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def code_of(path: Path) -> str:
    """A file without its comments, whose links are no imports, and without the tests at its end."""
    code = re.split(r"^#\[test\]|^#\[cfg\(test\)\]\nmod \w+ \{", path.read_text(), flags=re.MULTILINE)[0]
    return re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)


def first_names(code: str, prefix: str) -> Iterator[str]:
    """The name after each `prefix`, or each name in the braces after it."""
    for found in re.finditer(rf"(?<![\w:]){prefix}(\w+|\{{[^;]*)", code):
        names = found[1].removeprefix("{")
        while (flat := re.sub(r"\{[^{}]*\}", "", names)) != names:
            names = flat
        yield from re.findall(r"(?:^|,)\s*(\w+)", names)


def owners(root: Path) -> dict[str, str]:
    """The module behind each name at a crate's root: a module itself, what it re-exports, or the root's own item."""
    code = code_of(root)
    modules = re.findall(r"^(?:pub(?:\(crate\))? )?mod (\w+);", code, flags=re.MULTILINE)
    own_items = re.findall(r"^(?:pub\S* )?(?:struct|enum|fn|const|static|trait|type) (\w+)", code, flags=re.MULTILINE)
    names = dict.fromkeys(own_items, root.stem)
    for module, imported in re.findall(r"use (?:crate::)?(\w+)::([^;]*);", code):
        if module in modules:
            names |= dict.fromkeys(re.findall(r"(\w+)\s*(?:[,}]|$)", imported), module)
    return names | {module: module for module in modules}


def imports(source: Path) -> dict[str, set[str]]:
    root = next(path for path in (source / "lib.rs", source / "main.rs") if path.exists())
    owner = owners(root)
    graph = {root.stem: set(owner.values()) - {root.stem}}
    for path in set(source.rglob("*.rs")) - {root}:
        parts = path.relative_to(source).parts
        module, code = parts[0].removesuffix(".rs"), code_of(path)
        depth = len(parts) - (path.name == "mod.rs")
        names = [*first_names(code, "crate::"), *first_names(code, "super::" * depth)]
        graph.setdefault(module, set()).update({owner[name] for name in names if name in owner} - {module})
    return graph


def main() -> None:
    for source in map(Path, sys.argv[1:]):
        try:
            graphlib.TopologicalSorter(imports(source)).prepare()
        except graphlib.CycleError as error:
            sys.exit(f"{source}: {' imports '.join(reversed(error.args[1]))}")


if __name__ == "__main__":
    main()
