"""These fail when torch renames a private name that capsx uses, or changes what it means."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import capsx
from capsx.runtime import torch_internals


def test_bf16_agrees_with_the_processors_flags():
    found, cpuinfo = torch_internals.cpu_has_bf16(), Path("/proc/cpuinfo")
    assert isinstance(found, bool)
    if cpuinfo.exists() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        assert found == ("avx512_bf16" in cpuinfo.read_text())


def test_a_function_transform_is_noticed():
    seen = []

    def work(values):
        seen.append(torch_internals.in_function_transform())
        return values.sum()

    work(torch.ones(2))
    torch.func.grad(work)(torch.ones(2))
    assert seen == [False, True]


def test_backward_reaches_only_what_was_asked_for():
    first, second = (torch.ones(1, requires_grad=True) for _ in range(2))
    asked, not_asked = 2 * first, 3 * second
    total, seen = asked + not_asked, []
    nodes = (asked.grad_fn, not_asked.grad_fn)
    total.register_hook(lambda _: seen.extend(map(torch_internals.backward_will_reach, nodes)))
    torch.autograd.grad(total, first)
    assert seen == [True, False]


def test_every_kind_of_hook_is_counted():
    network = nn.Sequential(nn.ReLU())
    for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
        getattr(network[0], f"register_{kind}_hook")(lambda *_: None)
    assert torch_internals.count_hooks(network) == 4


def test_a_compiled_module_gives_up_its_original():
    network = nn.ReLU()
    assert torch_internals.without_compilation(torch.compile(network, backend="eager")) is network


def test_no_other_file_uses_torchs_private_names():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|_orig_mod|\._(for|back)ward(_pre)?_hooks")
    files = Path(capsx.__file__).parent.rglob("*.py")
    users = [file.name for file in files if private.search(file.read_text(encoding="utf-8"))]
    assert users == ["torch_internals.py"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_is_bypassed_and_then_restored(reentrant):
    def count_runs():
        runs = []
        given = torch.ones(2, requires_grad=True)
        result = checkpoint(lambda x: runs.append(1) or x.sin(), given, use_reentrant=reentrant)
        result.sum().backward()
        return len(runs)

    with torch_internals.without_checkpointing():
        assert count_runs() == 1
    assert count_runs() == 2
