"""The precision flags can be set and read without a GPU."""

import pytest
import torch
from torch.backends import cuda, cudnn

import capsx
from capsx.runtime.float32 import pinned_float32
from capsx.runtime.modes import full_precision
from capsx.runtime.torch_internals import FP32_SCOPES, fp32_precision, set_fp32_precision

CPU = torch.device("cpu")
OLDER = {
    "nothing": lambda: None,
    "no tf32": lambda: setattr(cudnn, "allow_tf32", False),
    "tf32": lambda: setattr(cuda.matmul, "allow_tf32", True),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "benchmark": lambda: setattr(cudnn, "benchmark", True),
}
NEWER = [None, *((scope, value) for scope in FP32_SCOPES for value in ("ieee", "tf32"))]
PINNED = [False, False, "highest", False, True]


def older_flags():
    def read(getter):
        try:
            return getter()
        except RuntimeError:
            return "raises"

    return [
        read(lambda: cudnn.allow_tf32),
        read(lambda: cuda.matmul.allow_tf32),
        read(torch.get_float32_matmul_precision),
        cudnn.benchmark,
        cudnn.deterministic,
    ]


def all_flags():
    return older_flags() + [fp32_precision(scope) for scope in FP32_SCOPES]


def reset():
    torch.set_float32_matmul_precision("highest")
    for scope in FP32_SCOPES:
        set_fp32_precision(scope, "none")
    cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = True, False, False


@pytest.fixture(autouse=True)
def default_flags_afterwards():
    yield
    reset()


@pytest.mark.parametrize("older", OLDER)
def test_flags_are_pinned_readable_and_restored_whatever_was_set(older):
    for newer in NEWER:
        reset()
        OLDER[older]()
        if newer:
            set_fp32_precision(*newer)
        before = all_flags()
        with full_precision(CPU):
            assert older_flags() == PINNED
            for allowed in (True, False):
                with cudnn.flags(enabled=True, allow_tf32=allowed):
                    assert cudnn.allow_tf32 is allowed
            assert all_flags() == PINNED + ["ieee"] * len(FP32_SCOPES)
        assert all_flags() == before, newer


def test_overlapping_calls_stay_pinned_until_the_last_ends():
    before, first, second = all_flags(), pinned_float32(), pinned_float32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = older_flags()
    second.__exit__(None, None, None)
    assert (during, all_flags()) == (PINNED, before)


def test_a_model_sees_pinned_flags_and_its_error_restores_them():
    model, seen = capsx.build("dr", (1, 28, 28), 3, channels=4, types=2), []

    def fail(*_):
        seen.append(older_flags())
        raise KeyError("from the model")

    model.features.register_forward_hook(fail)
    torch.set_float32_matmul_precision("high")
    before = all_flags()
    with pytest.raises(KeyError):
        capsx.explain(model, torch.rand(1, 1, 28, 28))
    assert (seen, all_flags()) == ([PINNED], before)
