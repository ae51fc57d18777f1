"""Explainers that hand their work to another, chosen by the model."""

from abc import abstractmethod
from typing import Any, NamedTuple

from torch import Tensor

from capsx import registry
from capsx.core import Architecture, Attribution, Batch, Explainer, Trace
from capsx.core.options import Spec


def explainer_named(name: str, **options: Any) -> Explainer:
    """Make a registered explainer, for a plugin that runs one. The name may carry options."""
    return registry.create("explainer", Spec.parse(name, **options))


class Choice(NamedTuple):
    """An explainer, the name that its result goes by, and why it was chosen."""

    name: str
    explainer: Explainer
    reason: str  #: a clause for a user


class Chooser(Explainer):
    """The base of explainers that pick another. `capsx.explain` gives the result of that one.

    Examples:
        >>> import capsx, torch
        >>> class AlwaysInk(Chooser):
        ...     def choose(self, model):
        ...         return Choice("ink", capsx.registry.create("explainer", "ink"), "it is quick")
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> capsx.explain(model, torch.rand(1, 28, 28), AlwaysInk()).method
        'ink'
    """

    @abstractmethod
    def choose(self, model: Architecture) -> Choice:
        """Pick by the model alone, so that an image's map does not depend on its batch."""

    @staticmethod
    def written(name: str, /, **options: Any) -> str:
        """A name for a `Choice`, with its options written so that they read back as they are."""
        return str(Spec(name, options))

    def first_pass(self, model: Architecture, images: Tensor) -> Trace | None:
        return self.choose(model).explainer.first_pass(model, images)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor | Attribution:
        return self.choose(model).explainer.attribute(model, batch)
