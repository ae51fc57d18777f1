"""The Architecture interface."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsx.core.axes import per_channel
from capsx.core.errors import NotApplicable
from capsx.core.preprocessing import Preprocessing
from capsx.core.routed_layers import Capsules, RoutedLayer
from capsx.core.router import Router
from capsx.core.routing_trace import layers_of_couplings, routed_layers
from capsx.core.tasks.naming import task_of_labels
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import Task
from capsx.core.votes import uniform_couplings, watching_routers

#: What a model may offer and a plugin may require.
CAPABILITIES = {
    "capsule-layers": "a layer of capsules on a grid",
    "class-capsules": "class capsules",
    "decoder": "a decoder",
    "frozen": "a trace with its couplings and squash gains held",
    "receptive-fields": "the positions that its capsules look at",
    "routing": "a routed layer",
}


class UnnamedClasses(list[str]):
    """The stand-ins "0", "1" and so on. In a plain list, those would be the classes' real names."""

    @classmethod
    def up_to(cls, count: int) -> "UnnamedClasses":
        return cls(map(str, range(count)))


@dataclass
class Trace:
    """One forward pass, with what happened inside."""

    scores: Tensor  #: (B, J)
    #: (B, Z, K, *G) each, primary capsules first: the very tensors that the scores come from.
    layers: dict[str, Tensor] = field(default_factory=dict)
    capsules: Tensor | None = None  #: the class capsules, (B, J, D)
    #: For each layer that feeds the class capsules, (B, J, K, *G).
    couplings: dict[str, Tensor] = field(default_factory=dict)
    #: With `routing=True`, each routed layer in order.
    routing: list[RoutedLayer] = field(default_factory=list, kw_only=True)


@dataclass(frozen=True)
class VoteSum:
    """Whether a model's score is a sum of votes, which decides how `vote-map` explains it."""

    #: In a frozen trace the score is a sum of votes, so explainers hold the routing.
    held: bool
    #: In a frozen trace the terms of the pixels and of the biases add up to the score.
    exact: bool
    reason: str  #: why, as a clause for a user

    @property
    def verdict(self) -> str:
        return f"{'exact' if self.exact else 'not exact'}: {self.reason}"

    @property
    def details(self) -> dict[str, str | bool | float]:
        """For `Attribution.details`."""
        form = "held" if self.held else "two-step"
        return {"form": form, "exact": self.exact, "reason": self.reason}

    def __str__(self) -> str:
        return f"{'routing held' if self.held else 'two-step form'}; {self.verdict}"


@dataclass(frozen=True)
class CellCentres:
    """Cell (row, column) of a layer looks at pixel `first + step · (row, column)`.

    For signals and volumes, `first` and `step` have one value or three.
    """

    first: tuple[float, ...] = (0.0, 0.0)
    step: tuple[float, ...] = (1.0, 1.0)

    def after(self, kernel: int, stride: int = 1) -> "CellCentres":
        """The centres after a further convolution with no padding."""
        half = (kernel - 1) / 2
        first = tuple(at + half * step for at, step in zip(self.first, self.step, strict=True))
        return CellCentres(first, tuple(step * stride for step in self.step))


@dataclass(frozen=True, eq=False)
class SeenImages:
    """The images that shaped a model's weights, in a form that holds no pixels and no names."""

    signatures: Tensor  #: (N, P) float16, a few projections of each image
    groups: Tensor  #: (G,) int64, a salted digest of each group's name
    salt: str
    #: False if the model had been trained before, on images of which there is no record.
    is_complete: bool = True
    #: In the united record of several models, the others' salts, which `groups` were made with too.
    other_salts: tuple[str, ...] = ()


def margin_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Sabour's loss: the true class above 0.9, the others below 0.1 at half weight.

    Equation 4 of [Sabour, Frosst and Hinton 2017](https://arxiv.org/abs/1710.09829).

    Returns:
        The mean over images, from (B, J) scores and their labels. An unknown label adds nothing.

    Examples:
        >>> margin_loss(torch.tensor([[0.4, 0.1]]), torch.tensor([0]))
        tensor(0.2500)
    """
    task, class_count = task_of_labels(labels), scores.shape[1]
    present = task.present(labels, class_count).to(scores)
    absent = task.known(labels, class_count).to(scores) - present
    too_short = present * F.relu(0.9 - scores) ** 2
    too_long = 0.5 * absent * F.relu(scores - 0.1) ** 2
    return (too_short + too_long).sum(dim=1).mean()


def _with_routing(trace: Callable[..., Trace]) -> Callable[..., Trace]:
    """Give a subclass's `trace` the keyword `routing`, by watching its routers."""

    @wraps(trace)
    def traced(self: nn.Module, *arguments: Any, routing: bool = False, **options: Any) -> Trace:
        if not routing:
            return trace(self, *arguments, **options)
        with watching_routers() as calls:
            found = trace(self, *arguments, **options)
        if calls:
            images = len(found.scores)
            found.routing = routed_layers(self, calls, found.layers, found.couplings, images)
        else:
            classes = Capsules(found.capsules, found.scores)
            found.routing = layers_of_couplings(found.layers, found.couplings, classes)
        return found

    return traced


class Architecture(nn.Module):
    """A classifier of (B, C, *S) inputs that can show its capsules.

    Images are in [0, 1]. Signals and volumes may have any finite values.

    A subclass defines `trace(images, frozen)`, to which capsx adds `routing`. If its constructor
    has a `router` parameter, that receives a function that makes a new Router, to be called once
    for each routed layer.
    """

    #: Named sets of constructor options.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    #: Changes to a training recipe that this architecture needs, by recipe name.
    recipe_changes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    default_router: ClassVar[str] = "dynamic"
    #: The numbers of spatial axes that it is built for. `num_axes` is this model's own.
    spatial_axes: frozenset[int] | set[int] = frozenset({2})
    #: True if it loads weights from elsewhere. A grid then trains it only when it is named.
    needs_pretrained_weights: ClassVar[bool] = False
    #: True if `trace` begins with `standardised`, so that a recipe may set `input_statistics`.
    #: It is not inherited, since a subclass may prepare its images in a way of its own.
    standardises_input: ClassVar[bool] = False
    #: Any of `CAPABILITIES`. "decoder", "receptive-fields" and "routing" are noticed unlisted.
    provides: frozenset[str] | set[str] = frozenset({"capsule-layers", "class-capsules"})
    #: Whether explainers hold its routing. Read it with `toolkit.vote_sum_of`, which measures it if
    #: it is None.
    vote_sum: VoteSum | None = None
    #: Why its scores have no gradient, if that is known.
    gradient_fault: str | None = None
    #: About how many numbers training keeps per image, for the memory check.
    floats_per_image = 0
    #: Raise this whenever its results change, so that a benchmark redoes its stored work.
    revision = 1
    #: How its scores become predictions. Training gives it that of its data.
    task: Task = MULTICLASS
    #: What capsx trained it on, or chose its best epoch on; None if there is no record.
    seen_images: SeenImages | None = None

    baseline: Tensor  #: (C,), the neutral colour: the mean of the training data
    #: (2, C), each channel's mean and deviation over the training data; None if not standardised.
    input_statistics: Tensor | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "routing" not in inspect.signature(cls.trace, follow_wrapped=False).parameters:
            cls.trace = _with_routing(cls.trace)  # type: ignore[method-assign]

    def __init__(self, input_shape: Sequence[int], num_classes: int) -> None:
        super().__init__()
        channels, *size = input_shape
        self.input_shape: tuple[int, ...] = (channels, *size)
        self.num_classes = num_classes
        self.classes: list[str] = UnnamedClasses.up_to(num_classes)
        self.preprocessing = Preprocessing(channels, tuple(size))
        #: Takes (B, J, D) class capsules, already masked, and returns (B, C, H, W).
        self.decoder: nn.Module | None = None
        self.centres: dict[str, CellCentres] = {}
        self.blueprint: dict[str, Any] = {}  #: what `capsx.build` was told
        self.history: dict[str, Any] = {}  #: how it was trained
        self.loaded_from: str | None = None  #: its file, until it is trained further
        self.register_buffer("baseline", torch.zeros(channels))
        self.register_buffer("input_statistics", None)

    def trace(self, images: Tensor, frozen: bool = False, *, routing: bool = False) -> Trace:
        """Run the network.

        With `frozen`, no gradient flows through couplings or squash gains. With `routing`, the
        trace's `routing` has each routed layer's children, couplings and parents.
        """
        raise NotImplementedError(f"{type(self).__name__} must define trace(images, frozen)")

    def forward(self, images: Tensor) -> Tensor:
        return self.trace(images).scores

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """As torch's. Bare weights bring no record of their training, so `seen_images` gets gaps."""
        if self.seen_images is not None:
            self.seen_images = replace(self.seen_images, is_complete=False)
        return super().load_state_dict(*args, **kwargs)

    def for_data(self, data_task: Task) -> "Architecture":
        """The model that scores such data: itself, unless it leaves its task to the data."""
        return self

    def scores_without_routing(self, images: Tensor) -> Tensor:
        """The scores when each child is coupled equally to every parent that it reaches.

        Raises:
            NotApplicable: the model has no router, or one that makes its couplings in its own way.
        """
        with uniform_couplings():
            trace = self.trace(images, routing=True)
        if not trace.routing:
            raise NotApplicable(f"Routing cannot be switched off: {self.why_not('routing')}.")
        for layer in trace.routing:
            if (layer.couplings - layer.uniform_couplings()).abs().max() > 1e-4:
                raise NotApplicable(
                    f"Routing cannot be switched off in {layer.name}, whose couplings do not come "
                    "from Votes.normalise."
                )
        return trace.scores

    def standardised(self, images: Tensor) -> Tensor:
        """(images − mean) / deviation once training has set those, and until then the images."""
        if self.input_statistics is None:
            return images
        mean, deviation = (per_channel(each, self.num_axes)[0] for each in self.input_statistics)
        return (images - mean) / deviation

    def fixed_features(self, images: Tensor) -> Tensor | None:
        """What a frozen first part makes of the images, (B, ...), or None if there is no such part.

        Training computes them once, in eval mode, and gives them to `trace_features` at each step.
        """
        return None

    def trace_features(self, features: Tensor) -> Trace:
        """The rest of the network: `trace_features(fixed_features(x))` equals `trace(x)`."""
        raise NotImplementedError(f"{type(self).__name__} must define trace_features(features)")

    def learning_rate_scales(self) -> dict[str, float]:
        """Factors on the recipe's learning rate, by module name. Other modules have 1."""
        return {}

    def loss(self, trace: Trace, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        """The training loss; `progress` runs from 0 to 1. By default Sabour's."""
        loss = margin_loss(trace.scores, labels)
        if self.decoder is None or trace.capsules is None:
            return loss
        return loss + 0.392 * F.mse_loss(self.decode(trace.capsules, labels), images)

    def decode(self, capsules: Tensor, *classes: Tensor) -> Tensor:
        """Decode (B, J, D) capsules with all zeroed but those of `classes`, each as labels are."""
        if self.decoder is None:
            raise NotApplicable(f"Cannot decode: {self.why_not('decoder')}.")
        named = [task_of_labels(each).present(each, capsules.shape[1]) for each in classes]
        kept = torch.stack(named).any(dim=0).to(capsules)
        return self.decoder(capsules * kept[..., None])

    @property
    def capabilities(self) -> set[str]:
        noticed = {
            "decoder": self.decoder is not None,
            "receptive-fields": bool(self.centres),
            "routing": any(isinstance(part, Router) for part in self.modules()),
        }
        return set(self.provides) | {name for name, present in noticed.items() if present}

    @property
    def members(self) -> list["Architecture"]:
        """The models whose mean its scores are: the folds of a set, or else itself alone."""
        return [self]

    @property
    def branches(self) -> list["Architecture"]:
        """As `members`, but folds that share their whole trunk count as one."""
        return [self]

    def modules_by_name(self) -> dict[str, nn.Module]:
        """The model's modules, under the names that a user gives as `layer=`."""
        return dict(self.named_modules())

    def why_not(self, capability: str) -> str:
        """The reason, for a user, that this model lacks a capability."""
        return f"it needs {CAPABILITIES.get(capability, repr(capability))}, which this model lacks"

    @property
    def name(self) -> str:
        return self.blueprint.get("architecture", type(self).__name__)

    @property
    def num_axes(self) -> int:
        """1 for a model of signals, 2 for images and 3 for volumes."""
        return len(self.input_shape) - 1

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), self.baseline).device

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **options: Any
    ) -> None:
        """Weights bring their input statistics with them, or their lack of any."""
        if f"{prefix}input_statistics" in state_dict:
            if self.input_statistics is None:
                self.input_statistics = self.baseline.new_ones(2, self.input_shape[0])
        elif f"{prefix}baseline" in state_dict:  # a whole model's state, and not a part of it
            self.input_statistics = None
        super()._load_from_state_dict(state_dict, prefix, *arguments, **options)
