"""Checks of the imports that import-linter cannot express. Prints each fault, and exits with 1."""

import ast
import graphlib
import sys
from collections.abc import Iterator
from pathlib import Path

import grimp

import capsx.core
import capsx.toolkit

PACKAGE = Path(__file__).parents[1] / "capsx"
PUBLIC_NAMES = {"capsx.core": capsx.core.__all__, "capsx.toolkit": capsx.toolkit.__all__}


def private_imports(source: str, own_package: str) -> Iterator[str]:
    """What a built-in's source takes from capsx that a third party is not offered."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            # Through a whole module, any private name could be reached unseen.
            yield from (alias.name for alias in node.names if alias.name.split(".")[0] == "capsx")
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            is_sibling = f"{module}.".startswith(f"{own_package}.")
            if module.split(".")[0] in ("capsx", "") and not is_sibling:
                for alias in node.names:
                    if alias.name not in PUBLIC_NAMES.get(module, ()):
                        yield f"{module}.{alias.name}"


def find_cycle(graph: grimp.ImportGraph) -> list[str]:
    """Modules that import each other in a ring, counting imports in functions and for types."""
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def main() -> None:
    faults = []
    for file in sorted(PACKAGE.glob("plugins/**/*.py")):
        path = file.relative_to(PACKAGE.parent)
        of_its_kind = ".".join(path.parent.parts[:3])
        for name in private_imports(file.read_text(encoding="utf-8"), of_its_kind):
            faults.append(f"{path} imports {name}, which is not public.")
    cycle = find_cycle(grimp.build_graph("capsx", cache_dir=None))
    if cycle:
        faults.append(f"These files import each other: {' <- '.join(cycle)}.")
    print("\n".join(faults) or "Built-ins import only public names, and no files form a cycle.")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
