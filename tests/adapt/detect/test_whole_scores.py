"""The scores are the model's own, in [0, 1], and class capsules are found behind them."""

import re

import pytest
import torch
from support.foreign import IMAGES, SIDE, D, J, N, Z, squash
from support.foreign_scores import Returning, Routing, lengths
from support.helpers import close
from torch import nn
from torch.nn import functional as F

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
BIAS = torch.linspace(0, 0.01, J)


def wrapped(network, **arguments):
    return capsx.wrap(network, IMAGES, verbose=False, **arguments)


def hints(network, **arguments):
    """Each value of scores= that the refusal offers."""
    with pytest.raises(capsx.CapsxError, match="Say scores=") as refusal:
        wrapped(network, **arguments)
    offer = r"scores=(lambda out: \S*[\])]|'\w+'|\d+)"
    return [eval(text) for text in re.findall(offer, str(refusal.value))]


class Heads(Returning):
    """Returns what `ending` makes of two heads' lengths."""

    def __init__(self, ending, count=J):
        super().__init__(ending, count)
        self.second = Routing(count, -1)

    def forward(self, x):
        children = squash(self.primary(x).permute(0, 2, 3, 1).reshape(len(x), N, Z))
        return self.ending(lengths(self.routing(children)), lengths(self.second(children)))


def added_in_place(first, second):
    total = first.clone()
    total += second
    return total


def softmax(values):
    return values.softmax(1)


#: How heads are joined, and what makes scores of that.
JOINS = {
    "mean": (lambda a, b: (a + b) / 2, torch.clone),
    "sum": (lambda a, b: a / 1.5 + b / 1.5, softmax),
    "in place": (added_in_place, softmax),
    "maximum": (torch.maximum, torch.clone),
    "product": (torch.mul, torch.clone),
    "stack": (lambda a, b: torch.stack([a, b]).mean(0).log_softmax(1), torch.exp),
    "faint second": (lambda a, b: (a + 1e-4 * b).softmax(1), torch.clone),
}


@pytest.mark.parametrize("name", JOINS)
def test_no_head_is_dropped(name):
    join, convert = JOINS[name]
    network = Heads(join)
    trace = wrapped(network).trace(IMAGES)
    close(trace.scores, convert(network(IMAGES)))
    close(trace.capsules, network.capsules(IMAGES))


def test_class_capsules_are_found_behind_two_heads_and_a_background():
    network = Heads(lambda a, b: torch.maximum(a, b)[:, 1:], count=J + 1)
    close(wrapped(network).trace(IMAGES).capsules, network.capsules(IMAGES)[:, 1:])


def test_stacked_heads_are_left_to_the_user_to_join():
    network = Heads(lambda a, b: torch.stack([a, b], 1))
    with pytest.raises(capsx.CapsxError, match="Give scores= a function"):
        wrapped(network)
    close(wrapped(network, scores=lambda out: out.mean(1))(IMAGES), network(IMAGES).mean(1))


def first_class_doubled(values):
    values = values.clone()
    values[:, 0].mul_(2)
    return values.softmax(1)


NOT_THE_LENGTHS = {
    "bias": lambda net, v: (lengths(v) + BIAS).softmax(1),
    "weight": lambda net, v: lengths(v) * (1 - BIAS),
    "reversed order": lambda net, v: 1 - lengths(v),
    "other norm": lambda net, v: v.norm(p=1, dim=-1).softmax(1),
    "dense head": lambda net, v: (lengths(v) @ net.heads[str(J)].weight[:, :J]).softmax(1),
    "through a view": lambda net, v: first_class_doubled(lengths(v)),
}


@pytest.mark.parametrize("name", NOT_THE_LENGTHS)
def test_what_follows_the_lengths_is_kept_if_it_can_change_the_prediction(name):
    network = Returning(NOT_THE_LENGTHS[name])
    trace = wrapped(network).trace(IMAGES)
    close(trace.scores, network(IMAGES))
    close(trace.capsules, network.capsules(IMAGES))


ONLY_THE_LENGTHS = {
    "einsum": lambda net, v: torch.einsum("bjd,bjd->bj", v, v).sqrt().softmax(1),
    "scaled capsules": lambda net, v: lengths(5 * v + 1e-9),
    "squares": lambda net, v: v.mT.abs().pow(2).sum(1),
    "softmax by hand": lambda net, v: lengths(v).exp() / lengths(v).exp().sum(1, keepdim=True),
    "float64": lambda net, v: lengths(v.double()).float().softmax(1),
    "logarithm": lambda net, v: lengths(v).log(),
}


@pytest.mark.parametrize("count", [J, D])
@pytest.mark.parametrize("name", ONLY_THE_LENGTHS)
def test_an_order_keeping_function_of_the_lengths_is_left_out(name, count):
    network = Returning(ONLY_THE_LENGTHS[name], count)
    trace = wrapped(network).trace(IMAGES)
    close(trace.scores, lengths(network.capsules(IMAGES)))
    close(trace.capsules, network.capsules(IMAGES))


class Unsquashed(Returning):
    """Its capsules are short on any of these images, but nothing bounds them."""

    def capsules(self, x):
        children = self.primary(x).permute(0, 2, 3, 1).reshape(len(x), N, Z)
        return torch.einsum("njdz,bnz->bjd", self.routing.weights, children) / 100


UNBOUNDED = {
    "lengths": lambda net, v: lengths(v),
    "capsules": lambda net, v: v,
    "columns": lambda net, v: v[:, None, :, :, None],
    "beside an image": lambda net, v: {"image": net.head(v, SIDE**2), "lengths": lengths(v)},
}


@pytest.mark.parametrize("name", UNBOUNDED)
def test_lengths_that_nothing_bounds_are_refused_and_the_hint_works(name):
    network = Unsquashed(UNBOUNDED[name])
    expected = lengths(network.capsules(IMAGES))
    assert expected.max() < 0.5
    (hint,) = hints(network)
    trace = wrapped(network, scores=hint).trace(IMAGES)
    close(trace.scores, expected.softmax(1))
    close(trace.capsules, network.capsules(IMAGES))


def test_the_hints_for_one_unbounded_capsule_and_for_a_function_work():
    network = Unsquashed(lambda net, v: lengths(v), count=1)
    (hint,) = hints(network)
    close(wrapped(network, scores=hint)(IMAGES)[:, 1:], network(IMAGES).tanh())
    network = Unsquashed(lambda net, v: v)
    with pytest.raises(capsx.CapsxError, match=r"End the function .* with \.softmax\(1\)"):
        wrapped(network, scores=lengths)
    model = wrapped(network, scores=lambda out: lengths(out).softmax(1))
    close(model(IMAGES), lengths(network(IMAGES)).softmax(1))


def test_each_answer_brings_its_unbounded_lengths_into_range():
    network = Unsquashed(lambda net, v: (lengths(v), lengths(v + 0.1 * v.flip(1))))
    for output, hint in zip(network(IMAGES), hints(network), strict=True):
        close(wrapped(network, scores=hint)(IMAGES), output.softmax(1))


@pytest.mark.parametrize("kind", ["activations", "probabilities", "log-probabilities", "lengths"])
def test_a_kind_that_the_values_belie_is_refused(kind):
    network = Returning(lambda net, v: net.head(v, J))
    (hint,) = hints(network, scores=kind)
    close(wrapped(network, scores=hint)(IMAGES), network(IMAGES).softmax(1))


def test_scores_that_were_only_vouched_for_are_checked_in_every_pass():
    network = Unsquashed(lambda net, v: lengths(v))
    model = wrapped(network, scores="activations")
    close(model(IMAGES), network(IMAGES))
    with pytest.raises(capsx.CapsxError, match=r"leave \[0, 1\].*scores='logits'"):
        model(100 * IMAGES)


class Background(Returning):
    """One capsule is no class's, and the labels have no column for it."""

    def __init__(self, ending):
        super().__init__(ending, count=J + 1)
        self.heads = nn.ModuleDict({str(SIDE**2): self.heads[str(SIDE**2)]})

    def forward(self, x, labels):
        capsules = self.capsules(x)
        kept = capsules * F.pad(labels, (1, 0))[..., None]
        return self.ending(lengths(capsules)), self.head(kept, SIDE**2).sigmoid()


@pytest.mark.parametrize("ending", [lambda x: x[:, 1:], lambda x: x.softmax(1)[:, 1:]])
def test_a_background_capsule_is_left_out_of_the_class_capsules(ending):
    network, classes = Background(ending), torch.arange(4)
    model = wrapped(network)
    trace = model.trace(IMAGES)
    close(trace.capsules, network.capsules(IMAGES)[:, 1:])
    close(trace.scores, lengths(trace.capsules))
    _, decoded = network(IMAGES, F.one_hot(classes, J))
    close(model.decode(trace.capsules, classes).flatten(1), decoded)


def test_labels_of_an_unknown_width_ask_for_classes():
    class TwoClasses(Background):
        def forward(self, x, labels):
            return super().forward(x, F.pad(labels, (0, J - 2)))

    network = TwoClasses(lambda x: x[:, 1:3])
    with pytest.raises(capsx.CapsxError, match="classes="):
        wrapped(network)
    trace = wrapped(network, classes="ab").trace(IMAGES)
    close(trace.capsules, network.capsules(IMAGES)[:, 1:3])


class Spread(Returning):
    """EM's kind: the scores come from the spread of the votes about their centres."""

    def forward(self, x):
        children = self.primary(x).permute(0, 2, 3, 1).reshape(len(x), N, Z)
        votes = torch.einsum("njdz,bnz->bnjd", self.routing.weights, children) + 0.1
        shares = torch.zeros(votes.shape[:3]).softmax(2)[..., None]
        for _ in range(2):
            mass = shares.sum(1, keepdim=True)
            centres = (shares * votes).sum(1, keepdim=True) / mass
            variance = (shares * (votes - centres) ** 2).sum(1, keepdim=True) / mass
            shares = (-((votes - centres) ** 2) / variance).sum(-1, keepdim=True).softmax(2)
        self.centres = centres[:, 0]
        return self.ending((-variance.log().mean((1, 3))).sigmoid())


@pytest.mark.parametrize(("count", "classes"), [(J, J), (D, D), (J + 1, J)])
def test_the_centres_of_the_votes_are_the_capsules_behind_activations(count, classes):
    network = Spread(lambda activations: activations[:, :classes], count)
    trace = wrapped(network).trace(IMAGES)
    close(trace.scores, network(IMAGES))
    close(trace.capsules, network.centres[:, :classes])
