"""Reading and replacing a tensor in the middle of someone else's `forward`.

A tap is "the n-th call of this torch function", so it reaches code that is written inline.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from capsx.adapt.record.placing import Placement
from capsx.runtime.watching import is_in_place, name_of

#: As a tap's `output`, the function's first argument.
ARGUMENT = -1


@dataclass(frozen=True)
class Tap:
    """A place in a forward pass, which is the same in every pass."""

    function: str  #: the torch function's name
    call: int  #: which of its calls, counted from 1
    output: int = 0  #: which of its results, or `ARGUMENT`


#: Takes a tapped tensor, and returns the one that the pass goes on with.
Swap = Callable[[Tensor], Tensor]
Swaps = list[tuple[Tap, Swap]]


class Swapping(TorchFunctionMode):
    """Passes each tapped tensor through its function, and goes on with what that returns."""

    def __init__(self, swaps: Swaps, placement: Placement) -> None:
        super().__init__()
        self._placement = placement
        self._calls: Counter[str] = Counter()
        self._swaps: dict[tuple[str, int], list[tuple[int, Swap]]] = {}
        for tap, swap in swaps:
            self._swaps.setdefault((tap.function, tap.call), []).append((tap.output, swap))

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        self._calls[name] += 1
        swaps = self._swaps.get((name, self._calls[name]))
        if not swaps:
            return self._placement.run(function, args, kwargs)
        in_place = is_in_place(name, kwargs)
        arguments = list(args)
        for output, swap in swaps:
            if output == ARGUMENT:
                arguments[0] = swap(arguments[0])
        if in_place:  # on a copy, so that the original is overwritten with the swapped result
            arguments[0] = arguments[0].clone()
        result = self._placement.run(function, arguments, kwargs)
        if result is None:  # as from `x[i] = y`
            result = arguments[0]
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        for output, swap in swaps:
            if output != ARGUMENT:
                outputs[output] = swap(outputs[output])
        if in_place:
            return args[0].copy_(outputs[0])
        return type(result)(outputs) if isinstance(result, tuple | list) else outputs[0]
