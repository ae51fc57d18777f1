"""Running a few recorded calls again on other values, without running the network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.record.graph import Node
from capsx.adapt.record.placing import Placement
from capsx.runtime.watching import substitute


def constants_of(node: Node) -> list[Tensor]:
    """The tensors in the node's call that do not depend on the image, such as weights and labels."""
    _function, *arguments = node.call
    found: list[Tensor] = []
    substitute(arguments, Tensor, found.append)
    return found


@torch.no_grad()
def replay(
    steps: list[Node],
    given: dict[Node, Tensor],
    change_constant: Callable[[Tensor], Tensor] = lambda constant: constant,
) -> Tensor:
    """The value of the last step, had the nodes in `given` held those values."""
    values = dict(given)

    def stand_in(argument: Node | Tensor) -> Tensor:
        if isinstance(argument, Tensor):
            return change_constant(argument).clone()
        return values.get(argument, argument.value).clone()  # the call may work in place

    for node in steps:
        function, *arguments = node.call
        kinds: Any = Node | Tensor
        args, kwargs = substitute(arguments, kinds, stand_in)
        result = Placement(node.value.device).run(function, args, kwargs)
        if isinstance(result, tuple | list) and node.tap:
            result = result[node.tap.output]
        values[node] = args[0] if result is None else result
    return values[steps[-1]]
