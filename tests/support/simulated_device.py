"""A device beside the CPU whose tensors hold real values, to find GPU faults without a GPU.

As CUDA does, it refuses to mix its tensors with the CPU's, and to multiply matrices of integers. It
records each moment at which a GPU would make the host wait, and each use of float64, which MPS
lacks. A test in `tests/devices/` asks for the `simulated` fixture:

    def test_something(simulated, model, images):
        model, images = model.to(simulated.device), images.to(simulated.device)
        simulated.reset()
        model(images).cpu()
        assert simulated.waits.total() == 1, simulated.waits
        assert not simulated.float64

Any `device=` of capsx takes `simulated.device` or "sim". A backend stays registered for the life of
a process and becomes torch's accelerator, so `tests/devices` is collected only when it is named,
and `make test` gives it a process of its own.
"""

import contextlib
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

import capsx

NAME = "sim"
SUPPORTED = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_JOINING = (aten.stack, aten.cat)
_ONLY_FLOATS = (
    *(aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.dot, aten.convolution),
    *(aten.max_pool2d_with_indices, aten.avg_pool2d),
    *(aten.upsample_bilinear2d, aten._upsample_bilinear2d_aa),
)
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_PACKAGE = str(Path(capsx.__file__).parent)
_running = []


def register():
    """Adds the backend to torch. This must come before any backward pass."""
    backend_registration._setup_privateuseone_for_python_backend(NAME)


class Simulation(TorchDispatchMode):
    """What has happened on the device since the last `reset`."""

    def __init__(self):
        super().__init__()
        self.device = torch.device(NAME, 0)
        #: Keyed as "upload core/batch.py:61". The kinds are upload, download and read.
        self.waits = Counter()
        #: The lines that made a float64 tensor on the device.
        self.float64 = set()
        self.downloaded_bytes = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing here is compiled, and guarding against it slows every operation

    def reset(self):
        self.waits.clear()
        self.float64.clear()
        self.downloaded_bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if _is_composite(operator) and _involves_device(args, kwargs):
            # Inference mode hands over `to`, `item` and the like whole, which would hide waits.
            with self:
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
        return _run(operator, args, kwargs)


@contextlib.contextmanager
def simulate():
    simulation = Simulation()
    _running.append(simulation)
    # Otherwise torch.tensor(device=) uploads behind the dispatcher's back.
    torch._C._set_only_lift_cpu_tensors(True)
    try:
        # On one thread, a wait in a backward pass has a calling line too.
        with torch.autograd.set_multithreading_enabled(False), simulation:
            yield simulation
    finally:
        torch._C._set_only_lift_cpu_tensors(False)
        _running.pop()


class SimulatedTensor(torch.Tensor):
    """Claims to be on the device, and keeps its values in the CPU tensor `on_host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_host):
        self = cls._make_wrapper_subclass(
            cls,
            on_host.shape,
            strides=on_host.stride(),
            storage_offset=on_host.storage_offset(),
            dtype=on_host.dtype,
            device=torch.device(NAME, 0),
        )
        self.on_host = on_host
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})

    def __repr__(self):
        return f"SimulatedTensor({self.on_host})"

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else repr(self)

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, self.requires_grad)
        return memo.setdefault(id(self), twin)

    def tolist(self):
        return self.detach().cpu().tolist()


def _run(operator, args, kwargs):
    if operator is aten._pin_memory.default:
        return args[0].clone()
    if operator is aten.is_pinned.default:
        return False
    if not _involves_device(args, kwargs):
        return operator(*args, **kwargs)
    _refuse_mixing(operator, args, kwargs)
    if operator.overloadpacket in _ONLY_FLOATS and not args[0].is_floating_point():
        raise RuntimeError(f"{operator} is not implemented for {args[0].dtype}")
    if (kind := _wait(operator, args, kwargs)) and _running:
        _running[-1].waits[f"{kind} {_calling_line()}"] += 1
        if kind == "download":
            _running[-1].downloaded_bytes += args[0].nbytes

    host_args, host_kwargs = _mapped(SimulatedTensor, lambda t: t.on_host, (args, kwargs))
    target = kwargs.get("device")
    if target is not None and target.type == NAME:
        host_kwargs["device"] = torch.device("cpu")
    result = operator(*host_args, **host_kwargs)
    if target is not None and target.type != NAME:
        return result
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, args[0])

    written = {}
    if operator._schema.is_mutable:
        written = {id(getattr(t, "on_host", t)): t for t in _tensors(args, kwargs)}

    def place(tensor):
        if id(tensor) in written:
            return written[id(tensor)]
        if tensor.dtype == torch.float64 and _running:
            _running[-1].float64.add(_calling_line())
        # torch only marks a conjugate, and the mark would be lost inside the wrapper.
        return SimulatedTensor(tensor.resolve_conj() if tensor.is_conj() else tensor)

    # A view is an inference tensor exactly when its base is one.
    is_view = operator.is_view and args[0].is_inference() != torch.is_inference_mode_enabled()
    with torch.inference_mode(args[0].is_inference()) if is_view else contextlib.nullcontext():
        return _mapped(torch.Tensor, place, result)


def _leaves(tree):
    """torch's pytree would do, at several times the cost of the operations themselves."""
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, (list, tuple, dict)):
            yield from _leaves(item)
        else:
            yield item


def _mapped(kind, function, tree):
    if isinstance(tree, dict):
        return {name: _mapped(kind, function, item) for name, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)([_mapped(kind, function, item) for item in tree])
    return function(tree) if isinstance(tree, kind) else tree


@cache
def _needs_values(operator):
    return bool(_NEEDS_VALUES & set(operator.tags))


@cache
def _writes_first(operator):
    first = operator._schema.arguments[0]
    is_tensor = isinstance(first.type, torch.TensorType)
    return is_tensor and first.alias_info is not None and first.alias_info.is_write


@cache
def _is_composite(operator):
    known = torch._C._dispatch_has_kernel(operator.name())
    return known and torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE)


def _tensors(*trees):
    return [leaf for leaf in _leaves(trees) if isinstance(leaf, torch.Tensor)]


def _on_device(value):
    return isinstance(value, SimulatedTensor)


def _involves_device(args, kwargs):
    return any(
        _on_device(leaf) or (isinstance(leaf, torch.device) and leaf.type == NAME)
        for leaf in _leaves((args, kwargs))
    )


def _has_host_array(*trees):
    """A CPU tensor without dimensions counts as a number, unless it is joined or written."""
    return any(tensor.ndim > 0 and not _on_device(tensor) for tensor in _tensors(*trees))


def _refuse_mixing(operator, args, kwargs):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if operator.overloadpacket in _INDEXING:
        mixed = not _on_device(args[0]) or _has_host_array(args[2:])
    elif operator.overloadpacket in _JOINING:
        mixed = not all(map(_on_device, args[0]))
    elif operator is not aten.copy_.default and _writes_first(operator) and not _on_device(args[0]):
        mixed = True
    else:
        may_cross = operator is aten.copy_.default or kwargs.get("device") is not None
        mixed = not may_cross and _has_host_array(args, kwargs)
    if mixed:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")


def _wait(operator, args, kwargs):
    """The kind of wait that this call would cost on a GPU, if any."""
    if operator.overloadpacket in _INDEXING:
        if _has_host_array(args[1]):
            return "upload"
        masked = any(index.dtype == torch.bool for index in _tensors(args[1]))
        return "read" if masked else None
    if operator is aten.copy_.default:
        before, after = _on_device(args[1]), _on_device(args[0])
    elif operator is aten._to_copy.default:
        before, after = _on_device(args[0]), (kwargs.get("device") or args[0].device).type == NAME
    else:
        sized = kwargs.get("output_size") is not None
        return "read" if _needs_values(operator) and not sized else None
    return {(False, True): "upload", (True, False): "download"}.get((before, after))


def _calling_line():
    """The innermost line of capsx on the stack."""
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if frame is None:
        return "outside capsx"
    return f"{Path(frame.f_code.co_filename).relative_to(_PACKAGE).as_posix()}:{frame.f_lineno}"
