"""`check_analysis` passes the built-ins, and fails each kind of fault."""

import itertools
from dataclasses import dataclass

import pytest
import torch

from capsx import registry
from capsx.core import Analysis, Section
from capsx.testing import check_analysis

BUILT_INS = [each.name for each in registry.plugins("analysis") if each.package == "capsx"]


@pytest.mark.parametrize("name", BUILT_INS)
def test_the_built_ins_pass(name):
    check_analysis(name, **({"region": "0,0,0.3,0.3"} if name == "shortcut" else {}))


@dataclass
class Found:
    value: object


class Sound(Analysis):
    def measure(self, run):
        self.run = run
        return Found(run.scores.mean())

    def section(self, result):
        return Section("Sound", "")


def by_batch(self, run):
    return Found(run.stream(lambda model, batch: batch.images - batch.images.mean()))


def spoiling(self, run):
    next(run.models[0].parameters()).data += 1
    return Found(0)


def running_a_model(self, result):
    self.run.models[0](torch.zeros(1, *self.run.models[0].input_shape))


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"measure": lambda self, run: 1}, "not a dataclass"),
        ({"measure": lambda self, run: Found(object())}, "goes into inspect.json"),
        ({"measure": lambda self, run: Found(next(COUNTER))}, "same seed"),
        ({"measure": by_batch}, "does not depend on the batches"),
        ({"measure": spoiling}, "weights are unchanged"),
        ({"requires": {"telepathy"}}, "it applies"),
        ({"section": lambda self, result: "text"}, "not a capsx.core.Section"),
        ({"section": lambda self, result: Section("", self.run.data.classes[0])}, "escaped"),
        ({"section": running_a_model}, "ran outside measure"),
        ({"figures": lambda self, result: {"a": 1}}, "figures"),
        ({"columns": lambda self, result: {"a": "high"}}, "column 'a' is a number"),
    ],
)
def test_each_fault_is_caught(members, words):
    with pytest.raises(AssertionError, match=words):
        check_analysis(type("Faulty", (Sound,), members))
