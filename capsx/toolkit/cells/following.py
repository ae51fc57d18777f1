"""Following the image's pixels through a pass, to the place of each element of each tensor.

It watches torch's kernels, so it does not matter how the model's code is spelt. Each tensor's memory
has a twin that holds the numbers of places, and so views and changes in place need no rule. Whether
a kernel only moves values, as a flip or an index does, is found by running it on the numbers.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from capsx.runtime.torch_internals import KernelMode, kernel_arguments, unseen_by_modes
from capsx.runtime.watching import name_of, substitute, tensors_in
from capsx.toolkit.cells import fields
from capsx.toolkit.cells.numbering import Branch, Numbering, compact

_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
_CONVOLUTIONS = {"convolution", "_convolution"}
#: Parts of kernels' names. These scale their first argument, or answer it, cell by cell.
_IN_PLACE = ("batch_norm", "layer_norm", "group_norm", "rms_norm", "softmax", "scaled_dot_product")
_RESIZING = ("upsample", "adaptive", "pixel_shuffle")
#: What Python reads from a tensor may steer a crop or a flip.
_READS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__", "__array__"}


@dataclass
class _Twin:
    numbers: Tensor
    element_size: int
    layers: frozenset[int] = frozenset()
    varies: bool = False


class Follower(KernelMode):
    """Knows the places of whatever is computed from one (1, C, H, W) image while it is `active`."""

    def __init__(self, model: nn.Module, image: Tensor) -> None:
        super().__init__()
        self.numbering = Numbering()
        #: The names of the weights and buffers whose values may have moved cells.
        self.steering: set[str] = set()
        self._is_steered_by_image = False
        self._layers = 0
        self._twins: WeakKeyDictionary[Any, _Twin] = WeakKeyDictionary()
        self._made_from: WeakKeyDictionary[Any, frozenset[str]] = WeakKeyDictionary()
        for name, tensor in state_of(model).items():
            self._made_from[tensor.untyped_storage()] = frozenset({name})
        self._set(image, self.numbering.numbers(fields.image_field(*image.shape[2:])), frozenset())

    @contextmanager
    def active(self) -> Iterator[None]:
        with self, _Calls(self):
            yield

    def numbers_of(self, tensor: Tensor) -> Tensor:
        """The numbers of its elements' places, in its shape."""
        twin = self._twin(tensor)
        if twin is None or twin.element_size != tensor.element_size():
            return torch.zeros((), dtype=torch.int32).expand(tensor.shape)
        return twin.numbers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def varies(self, tensor: Tensor) -> bool:
        """Whether its places may be others for another image."""
        twin = self._twin(tensor)
        return twin is not None and twin.varies

    def note_steering(self, tensor: Tensor) -> None:
        self._is_steered_by_image |= self._twin(tensor) is not None
        self.steering |= self._made_from.get(tensor.untyped_storage(), frozenset())

    def note_padding(self, tensor: Tensor, padded: Tensor, widths: list[int]) -> None:
        """Padding continues the grid, whatever it is filled with."""
        if twin := self._twin(tensor):
            numbers = F.pad(self.numbers_of(tensor), widths)
            if max(widths, default=0) > 0 and numbers.any():
                numbers = compact(numbers)
                field = self.numbering.field(numbers)
                for axis in range(numbers.ndim - len(widths) // 2, numbers.ndim):
                    field = fields.with_padding_placed(field, axis)
                numbers = self.numbering.numbers(field)
            self._set(padded, numbers, twin.layers)

    def __torch_dispatch__(self, kernel: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with unseen_by_modes():
            result = kernel(*args, **(kwargs or {}))
            name = kernel.overloadpacket.__name__.rstrip("_")
            if kernel.is_view or torch.Tag.inplace_view in kernel.tags or name == "_unsafe_view":
                for view in _dense_among(result):
                    self._share(args[0], view)
            elif not (name.endswith("_like") or name.startswith("new_")):  # these take a shape
                self._follow(kernel, name, kernel_arguments(kernel, args, kwargs or {}), result)
        return result

    def _follow(self, kernel: Any, name: str, given: dict[str, Any], result: Any) -> None:
        inputs, outputs = _dense_among(given), _dense_among(result)
        twins = [twin for tensor in inputs if (twin := self._twin(tensor))]
        if not twins:
            made_from = (self._made_from.get(each.untyped_storage(), ()) for each in inputs)
            names = frozenset[str]().union(*made_from)
            self._made_from.update({output.untyped_storage(): names for output in outputs})
            return
        layers = frozenset[int]().union(*(twin.layers for twin in twins))
        if name in _PRODUCTS | _CONVOLUTIONS:
            self._layers += 1
            layers |= {self._layers}
        if outputs and outputs[0].numel():
            numbers = self._numbers_after(kernel, name, given, outputs[0])
            for output in outputs:
                fits = output.shape == outputs[0].shape
                self._set(output, numbers if fits else numbers.new_zeros(()), layers)

    def _numbers_after(self, kernel: Any, name: str, given: dict[str, Any], made: Tensor) -> Tensor:
        inputs = _dense_among({key: value for key, value in given.items() if key != "out"})
        first = self.numbers_of(inputs[0])
        if name == "copy":
            return self.numbers_of(inputs[1])
        if torch.Tag.pointwise in kernel.tags or name in ("clone", "_to_copy"):
            twins = ((tensor, self._twin(tensor)) for tensor in inputs)
            branches = [Branch(self.numbers_of(each), twin.layers) for each, twin in twins if twin]
            return self.numbering.joined(branches, made.shape)
        if name in _PRODUCTS:
            rows = self.numbering.mixed(self.numbers_of(inputs[-2]), [-1])
            return rows if rows.any() else self.numbering.mixed(self.numbers_of(inputs[-1]), [-2])
        if "grid_sampler" in name and made.ndim == 4:
            self.note_steering(inputs[1])
            field = self._field_of_cells(first)
            field = fields.warped(field, inputs[1], given.get("align_corners", True))
            return self.numbering.numbers(field)[:, None]
        is_window = name in _CONVOLUTIONS or "kernel_size" in given or _has(name, _RESIZING)
        if is_window and name != "col2im":
            return self._through_windows(name, given, first, made)
        if _has(name, _IN_PLACE):
            if made.shape == first.shape:
                return first
            return first[..., :1] if made.shape[:-1] == first.shape[:-1] else first.new_zeros(())
        moved = self._moved(kernel, given, made)
        return self._computed(given, first, made) if moved is None else moved

    def _field_of_cells(self, numbers: Tensor) -> Tensor:
        cells = self.numbering.of_cells(numbers, [1])[:, 0]
        return self.numbering.field(cells.expand(len(numbers), *numbers.shape[2:]))

    def _through_windows(
        self, name: str, given: dict[str, Any], numbers: Tensor, made: Tensor
    ) -> Tensor:
        before, after = numbers.shape[2:], list(made.shape[2:])
        if not numbers.any() or (numbers.ndim != made.ndim and name != "im2col"):
            return numbers.new_zeros(())
        axes = range(-len(before), 0)
        if _has(name, _RESIZING):
            windows = [fields.resizing_window(name, given, before[a], after[a]) for a in axes]
        else:
            windows = [fields.sliding_window(given, axis) for axis in axes]
        if name == "im2col":  # which lists its windows along one axis
            after = [
                int((before[a] - 1 - 2 * windows[a].first) // windows[a].stride) + 1 for a in axes
            ]
        if list(before) == after and all(window[:2] == (0, 1) for window in windows):
            cells = self.numbering.of_cells(numbers, [1])
            if cells.all() and name != "im2col":
                return cells
        field = self._field_of_cells(numbers)
        for axis, (window, count) in enumerate(zip(windows, after, strict=True), start=1):
            field = fields.through_window(field, axis, window, count)
        cells = self.numbering.numbers(field).reshape(len(made), 1, *made.shape[2:])
        return cells * (cells != cells.flatten()[0]).any()  # a global pool has no place

    def _moved(self, kernel: Any, given: dict[str, Any], made: Tensor) -> Tensor | None:
        """The numbers after a kernel that only moves values. It must move their sines alike."""
        values = _dense_among(next(iter(given.values())))
        indices = [
            tensor
            for tensor in _dense_among(given)
            if not tensor.is_floating_point() and not any(tensor is each for each in values)
        ]

        def run(encode: Any) -> Tensor:
            def stand_in(tensor: Tensor) -> Tensor:
                if any(tensor is each for each in indices):
                    return tensor.cpu().clone()
                return encode(self.numbers_of(tensor).double().contiguous())

            return _dense_among(kernel(**substitute(given, Tensor, stand_in)))[0].double()

        try:
            numbers, sines = run(torch.clone), run(torch.sin)
        except (RuntimeError, NotImplementedError, TypeError, ValueError):  # it computes
            return None
        if numbers.shape != made.shape or not numbers.any():
            return None
        if not torch.allclose(numbers.round().sin(), sines, rtol=0, atol=1e-9):
            return None
        for tensor in indices:
            self.note_steering(tensor)
        return numbers.round().int()

    def _computed(self, given: Mapping[str, Any], numbers: Tensor, made: Tensor) -> Tensor:
        """After a kernel that works along some axes, as a sum or a Fourier transform, or on none."""
        dim = given.get("dim")
        axes = {
            axis % max(numbers.ndim, 1) for axis in ([dim] if isinstance(dim, int) else dim or [])
        }
        kept = [1 if axis in axes else size for axis, size in enumerate(numbers.shape)]
        if made.shape == numbers.shape:
            least = compact(numbers)
            if all(least.shape[axis] == 1 for axis in axes if numbers.ndim):
                return least
        elif axes and torch.Size(kept).numel() == made.numel():
            return self.numbering.mixed(numbers, list(axes)).expand(kept).reshape(made.shape)
        return numbers.new_zeros(())

    def _share(self, base: Tensor, view: Tensor) -> None:
        """On some devices, a view's memory is not the same object as its base's."""
        if base.layout == torch.strided:
            own, shared = view.untyped_storage(), base.untyped_storage()
            if shared in self._twins:
                self._twins[own] = self._twins[shared]
            if shared in self._made_from:
                self._made_from[own] = self._made_from[shared]

    def _twin(self, tensor: Tensor) -> _Twin | None:
        return self._twins.get(tensor.untyped_storage())

    def _set(self, tensor: Tensor, numbers: Tensor, layers: frozenset[int]) -> None:
        storage, size = tensor.untyped_storage(), tensor.element_size()
        if storage not in self._twins:
            blank = torch.zeros(storage.nbytes() // size, dtype=torch.int32)
            self._twins[storage] = _Twin(blank, size)
        twin = self._twins[storage]
        twin.layers, twin.varies = twin.layers | layers, self._is_steered_by_image
        own = self.numbers_of(tensor)
        if twin.element_size == size and not numbers.is_set_to(own):
            shares_memory = numbers.untyped_storage() is own.untyped_storage()
            own.copy_(numbers.clone() if shares_memory else numbers)


class _Calls(TorchFunctionMode):
    """Tells a follower of what no single kernel shows."""

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self._follower = follower

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        result = function(*args, **kwargs)
        with unseen_by_modes():
            if name in _READS:
                self._follower.note_steering(args[0])
            elif name in ("__getitem__", "narrow", "roll"):  # these take a tensor for a number
                for tensor in _dense_among([_bounds(args[1:]), kwargs]):
                    self._follower.note_steering(tensor)
            elif name == "pad" and args:
                widths = [int(width) for width in (args[1] if args[1:] else kwargs["pad"])]
                self._follower.note_padding(args[0], result, widths)
        return result


def state_of(model: nn.Module) -> dict[str, Tensor]:
    state = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: tensor for name, tensor in state.items() if tensor.layout == torch.strided}


def _bounds(indices: Any) -> Any:
    return substitute(indices, slice, lambda part: [part.start, part.stop])


def _dense_among(values: Any) -> list[Tensor]:
    return [tensor for _, tensor in tensors_in(values) if tensor.layout == torch.strided]


def _has(name: str, parts: tuple[str, ...]) -> bool:
    return any(part in name for part in parts)
