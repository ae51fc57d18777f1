import copy

import torch
from support.helpers import close

import capsx
from capsx.core import Architecture, Metric


def test_the_paper_protocols_model_is_an_architecture_whose_trace_agrees(model, images):
    class Spy(Metric):
        def measure(self, model, batch):
            self.model = model
            return batch.target_scores

    spy = Spy()
    capsx.evaluate(model, images, images[:, 0], spy, "paper")
    for seen in (spy.model, copy.deepcopy(spy.model)):
        assert isinstance(seen, Architecture)
        for scores in (seen(images), seen.trace(images).scores, seen.trace(images, True).scores):
            close(scores, model(images).softmax(dim=1))
        for name in ("classes", "capabilities", "centres", "name", "input_shape", "types"):
            assert getattr(seen, name) == getattr(model, name)
        assert torch.equal(seen.baseline, model.baseline)
        capsules, classes = model.trace(images).capsules, torch.arange(3)
        assert torch.equal(seen.decode(capsules, classes), model.decode(capsules, classes))
