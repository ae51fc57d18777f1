import pytest
import torch
from support.helpers import noise

import capsx
from capsx.core import CapsxWarning
from capsx.runtime.devices import BatchLimit, is_out_of_memory
from capsx.study.ranking.examples import decodings
from capsx.study.ranking.measuring import measure
from capsx.training.validation import Validation

MESSAGES = [
    "CUDA error: out of memory",
    "MPS backend out of memory (MPS allocated: 17.9 GB)",
    "Invalid buffer size: 16.00 GiB",
    "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
    "DefaultCPUAllocator: can't allocate memory: you tried to allocate 1073741824 bytes.",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    "GET was unable to find an engine to execute this computation",
    "FIND was unable to find an engine to execute this computation after trying 0 plans.",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
]
IMAGES = noise(11, 1, 28, 28)
LABELS = torch.arange(11) % 10


def digits():
    return capsx.dataset("digits", limit=11)


CALLS = {
    "explain": lambda model: capsx.explain(model, IMAGES, "caps-cam", LABELS).raw,
    "random": lambda model: capsx.explain(model, IMAGES, "random").raw,
    "evaluate": lambda model: capsx.evaluate(model, IMAGES, IMAGES[:, 0], "aopc"),
    "voters": lambda model: capsx.voters(model, IMAGES).terms,
    "rank": lambda model: measure(model, digits(), decode=True),
    "decodings": lambda model: decodings(model, IMAGES, [LABELS], [LABELS, LABELS.flip(0)]),
    "accuracy": lambda model: Validation(model, digits()).validate(),
}


@pytest.mark.parametrize("message", MESSAGES)
def test_each_backends_message_is_known(message):
    assert is_out_of_memory(RuntimeError(message))


def test_other_errors_are_not_retried():
    def fail(size):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    limit = BatchLimit(8)
    with pytest.raises(RuntimeError, match="illegal"):
        limit.run(fail)
    assert limit.size == 8


def test_no_row_is_lost_or_repeated_when_memory_runs_out_midway():
    def work(rows):
        if rows.start and rows.stop - rows.start > 2:
            raise MemoryError
        return list(range(rows.start, rows.stop))

    with pytest.warns(CapsxWarning, match="halved"):
        parts = list(BatchLimit(4).over(9, work))
    assert parts == [[0, 1, 2, 3], [4, 5], [6, 7], [8]]


@pytest.mark.parametrize("name", CALLS)
def test_a_halved_batch_gives_the_same_results(name):
    def hold_four_images(module, inputs):
        if len(inputs[0]) > 4:
            raise RuntimeError(MESSAGES[1])

    model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
    expected = CALLS[name](model)
    model.features.register_forward_pre_hook(hold_four_images)
    with pytest.warns(CapsxWarning, match="halved"):
        torch.testing.assert_close(CALLS[name](model), expected)
