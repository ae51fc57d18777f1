"""How a user names one of a module's outputs, and how messages do."""

from collections.abc import Mapping
from typing import Any

from capsx.adapt.record.graph import Graph
from capsx.adapt.run.scores import KINDS
from capsx.core.errors import unknown_name
from capsx.runtime.watching import tensors_in

SCORES_FUNCTION = "a function from the output to a differentiable (B, classes)"


def list_outputs(graph: Graph) -> str:
    shapes = [
        f"{keys[0] if keys else 'one'} of {tuple(tensor.shape)}"
        for keys, tensor in tensors_in(graph.output)
    ]
    return f"for {graph.batch} images: {', '.join(shapes) or 'no tensor'}"


def key_of(graph: Graph, choice: Any, argument: str) -> Any:
    """The key of the output that the user gave by its index or key."""
    names = list(dict.fromkeys(keys[0] for keys, _ in tensors_in(graph.output) if keys))
    key = choice
    if isinstance(choice, int) and choice not in names:
        positions = range(len(graph.output)) if isinstance(graph.output, list | tuple) else names
        if -len(positions) <= choice < len(positions):
            key = positions[choice]
    if key not in names:
        kinds = KINDS if argument == "scores" else ()
        raise unknown_name(f"output for {argument}=", choice, [*map(str, names), *kinds])
    return key


def argument_for(keys: tuple[Any, ...], output: Any) -> str:
    """The value of scores= that picks this output."""
    return repr(keys[0]) if len(keys) == 1 else f"lambda out: {expression_for(keys, output)}"


def expression_for(keys: tuple[Any, ...], output: Any) -> str:
    path = "out"
    for key in keys:
        is_indexed = isinstance(output, Mapping | list | tuple)
        path += f"[{key!r}]" if is_indexed else f".{key}"
        output = output[key] if is_indexed else getattr(output, key)
    return path
