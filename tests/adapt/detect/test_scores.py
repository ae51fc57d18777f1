import re

import pytest
import torch
from support.foreign import IMAGES, D, J, make
from support.foreign_scores import Returning, both, lengths, masked, one_hot
from support.foreign_truth import true_caps_cam
from support.helpers import close
from torch import nn
from torch.nn import functional as F

import capsx
from capsx.adapt.findings import Finding

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def test_it_never_guesses_between_two_heads():
    network = make("TwoHeads")
    with pytest.raises(capsx.CapsxError, match="scores="):
        capsx.wrap(network, IMAGES)
    for scores in (1, -1, lambda output: output[1]):
        raw = capsx.explain(
            capsx.wrap(network, IMAGES, scores=scores), IMAGES[0], "caps-cam", 1
        ).raw
        close(raw[0], true_caps_cam(network, IMAGES[0], 1), 1e-3)


def test_a_cnns_logits_become_probabilities():
    network = make("cnn")
    close(capsx.wrap(network, IMAGES)(IMAGES), network(IMAGES).softmax(dim=1))


def test_known_logits_give_known_probabilities():
    network = make("cnn")
    network[-1].weight.data.zero_()
    network[-1].bias.data = torch.tensor([1.0, 2, 3, 4, 10, 20]).log()
    close(capsx.wrap(network, IMAGES)(IMAGES[:1]), [[0.025, 0.05, 0.075, 0.1, 0.25, 0.5]])


def wrapped(network, **arguments):
    return capsx.wrap(network, IMAGES, verbose=False, **arguments)


def advice(network, **arguments):
    """Each value of scores= that the refusal offers."""
    with pytest.raises(capsx.CapsxError, match="Say scores=") as refusal:
        wrapped(network, **arguments)
    offer = r"scores=(lambda out: \S*[\])]|'\w+'|\d+)"
    return [eval(text) for text in re.findall(offer, str(refusal.value))]


OUTRANKED = {
    "small reconstruction": lambda net, v: (v, net.head(masked(v), 100).sigmoid()),
    "with no sigmoid": lambda net, v: (net.head(masked(v), 100), v),
    "with no mask": lambda net, v: (v, net.head(v, 100).sigmoid().view(-1, 1, 10, 10)),
    "attributes": lambda net, v: (net.head(v, 4).sigmoid(), v),
    "confidence": lambda net, v: (v, net.head(v, 1).sigmoid()),
    "index and mask": lambda net, v: (v, lengths(v).argmax(1), one_hot(lengths(v))),
    "mask of a softmax over the batch": lambda net, v: (v, one_hot(lengths(v).softmax(0))),
    "masked capsules": lambda net, v: (masked(v), v, masked(v).sum(1), v.flatten(1)),
    "detached lengths": lambda net, v: (v, lengths(v).detach(), lengths(v.data).softmax(1)),
    "lengths by einsum": lambda net, v: (v, torch.einsum("bjd,bjd->bj", v, v).sqrt()),
    "index alone": lambda net, v: lengths(v).max(1)[1],
    "dimensions first": lambda net, v: v.mT,
}


@pytest.mark.parametrize("name", OUTRANKED)
def test_class_capsules_are_the_scores(name):
    network = Returning(OUTRANKED[name])
    model = wrapped(network)
    close(model(IMAGES), lengths(network.capsules(IMAGES)))
    close(model.trace(IMAGES).capsules, network.capsules(IMAGES))
    assert Finding.SQUASH_AXIS not in model.findings


def mean_softmax(v):
    return v.softmax(1).mean(2)


def head_of(size):
    return lambda net, v: net.head(v, size).softmax(1)


#: What forward returns beside its capsules, and the scores that this stands for.
RIVALS = {
    "detached last": (lambda net, v: mean_softmax(v).detach(), lambda net, v: mean_softmax(v)),
    "detached first": (lambda net, v: mean_softmax(v.data), lambda net, v: mean_softmax(v)),
    "head": (lambda net, v: net.head(v, J), head_of(J)),
    "head of 100": (lambda net, v: net.head(v, 100), head_of(100)),
    "index of a head": (lambda net, v: net.head(v, 4).argmax(1), head_of(4)),
    "one-hot of a head": (lambda net, v: one_hot(net.head(v, J)), head_of(J)),
}


@pytest.mark.parametrize("name", RIVALS)
@pytest.mark.parametrize("nest", [lambda v, other: (None, v, other), lambda *out: {"all": out}])
def test_each_answer_to_the_question_settles_it(name, nest):
    other, meaning = RIVALS[name]
    network = Returning(lambda net, v: nest(v, other(net, v)))
    first, second = advice(network)
    close(wrapped(network, scores=first)(IMAGES), lengths(network.capsules(IMAGES)))
    ours, theirs = IMAGES.clone().requires_grad_(), IMAGES.clone().requires_grad_()
    found = wrapped(network, scores=second)(ours)
    expected = meaning(network, network.capsules(theirs))
    close(found, expected)
    (found[:, 0].sum() + expected[:, 0].sum()).backward()
    close(ours.grad, theirs.grad)


def test_a_class_that_cannot_be_traced_must_agree():
    network = Returning(lambda net, v: (v, lengths(v).argmin(1)))
    (answer,) = advice(network)
    close(wrapped(network, scores=answer)(IMAGES), lengths(network.capsules(IMAGES)))


def test_classes_always_win():
    network = Returning(OUTRANKED["attributes"])
    close(wrapped(network, classes="abcd")(IMAGES), network(IMAGES)[0])
    close(wrapped(network, classes="abcdefgh")(IMAGES), network(IMAGES)[1].norm(dim=1))
    with pytest.raises(capsx.CapsxError, match="have 4 or 6 classes"):
        wrapped(network, classes="abc")
    model = wrapped(network, classes="abc", scores=lambda out: out[0][:, :3])
    close(model(IMAGES), network(IMAGES)[0][:, :3])


@pytest.mark.parametrize("classes", [None, "abcdef"])
def test_a_squash_across_the_classes_is_reported(classes):
    network = Returning(lambda net, v: v[..., None], axis=1)
    model = wrapped(network, classes=classes)
    close(model(IMAGES), lengths(network.capsules(IMAGES)))
    assert Finding.SQUASH_AXIS in model.findings


def test_it_asks_for_the_axis_of_square_capsules():
    network = Returning(lambda net, v: v.mT, count=D)
    for axis, answer in enumerate(advice(network), start=1):
        close(wrapped(network, scores=answer)(IMAGES), network(IMAGES).norm(dim=axis))


def test_a_kind_picks_its_output_and_a_key_outranks_a_kind():
    network = Returning(lambda net, v: {"logits": net.head(v, 4), "aux": net.head(v, J), "v": v})
    close(wrapped(network, scores="logits")(IMAGES), network(IMAGES)["logits"].softmax(1))
    close(wrapped(network, scores="capsules")(IMAGES), lengths(network(IMAGES)["v"]))
    with pytest.raises(capsx.CapsxError, match="does not fit any output"):
        wrapped(Returning(lambda net, v: v), scores="logits")


def test_scores_without_a_gradient_are_kept_and_a_function_gives_them_one():
    def ending(net, v):
        with torch.no_grad():
            return v, mean_softmax(v)

    network = Returning(ending)
    model = wrapped(network, scores=1)
    close(model(IMAGES), network(IMAGES)[1])
    with pytest.raises(capsx.NotApplicable, match="gradients switched off"):
        capsx.explain(model, IMAGES, "vote-map")
    close(wrapped(network, scores=lambda out: mean_softmax(out[0]))(IMAGES), network(IMAGES)[1])


def test_a_function_makes_scores_of_any_output():
    network = Returning(lambda net, v: v.view(-1, J, 2, 4))
    with pytest.raises(capsx.CapsxError, match="Give scores= a function"):
        wrapped(network)
    model = wrapped(network, scores=lambda out: out.flatten(2))
    close(model(IMAGES), lengths(network.capsules(IMAGES)))


@pytest.mark.parametrize("capsules", [None, "routing", 2])
def test_capsules_under_a_dense_head(capsules):
    network = Returning(lambda net, v: (net.head(v, 4), net.head(v, 400).sigmoid(), v.flatten(1)))
    model = wrapped(network, capsules=capsules)
    logits, decoded, _ = network(IMAGES)
    trace = model.trace(IMAGES)
    close(trace.scores, logits.softmax(1))
    close(trace.capsules, network.capsules(IMAGES))
    close(model.decode(trace.capsules, torch.arange(4)).flatten(1), decoded)
    with pytest.raises(capsx.CapsxError, match="last layer of capsules has 6"):
        capsx.explain(model, IMAGES, "squash-ranking")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"capsules": "routng"}, "Did you mean 'routing'"),
        ({"capsules": "primary"}, "Name the module or the output"),
        ({"capsules": 0}, "Name another"),
        ({"capsules": 1, "scores": lambda out: out[0]}, "must be a module"),
    ],
)
def test_capsules_that_do_not_fit_are_refused(arguments, message):
    network = Returning(lambda net, v: (lengths(v).sin().cumsum(1), v.flatten(1)))
    with pytest.raises(capsx.CapsxError, match=message):
        wrapped(network, **arguments)
    model = wrapped(network, **{**arguments, "capsules": network.routing})
    close(model.trace(IMAGES).capsules, network.capsules(IMAGES))


BINARY = {
    "logit": (J, lambda net, v: net.head(v, 1), torch.sigmoid),
    "flat logit": (J, lambda net, v: net.head(v, 1).squeeze(), torch.sigmoid),
    "probability": (J, lambda net, v: net.head(v, 1).sigmoid()[:, 0], torch.clone),
    "log-probability": (J, lambda net, v: F.logsigmoid(net.head(v, 1)), torch.exp),
    "capsule": (1, lambda net, v: v, lengths),
    "flat capsule": (1, lambda net, v: v[:, 0], lengths),
    "length": (1, lambda net, v: lengths(v), torch.clone),
}


@pytest.mark.parametrize("name", BINARY)
def test_one_value_is_two_classes(name):
    count, ending, probability = BINARY[name]
    network = Returning(ending, count)
    model = wrapped(network, classes=["no", "yes"])
    close(model(IMAGES), both(probability(network(IMAGES))))
    close(wrapped(network)(IMAGES[:1]), model(IMAGES)[:1])
    with pytest.raises(capsx.CapsxError, match="two classes"):
        wrapped(network, classes=["yes"])


def test_it_asks_whether_one_row_is_a_capsule():
    network = Returning(lambda net, v: 3 * v[:, :1] - 1)
    as_capsule, as_logits = advice(network)
    assert wrapped(network, scores=as_capsule).num_classes == 2
    close(wrapped(network, scores=as_logits)(IMAGES), network(IMAGES)[:, 0].softmax(1))


def test_both_classes_of_one_capsule_are_explained():
    model = wrapped(Returning(lambda net, v: v, count=1))
    absent, present = (capsx.explain(model, IMAGES, "vote-map", target) for target in (0, 1))
    assert present.raw.abs().max() > 0
    close(absent.raw, -present.raw)
    assert "1 - p" in absent.details["reason"]
    with pytest.raises(capsx.CapsxError, match="last layer of capsules has 1"):
        capsx.explain(model, IMAGES, "squash-ranking")


def test_small_pooled_logits_are_not_taken_for_activations():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, J, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert network(IMAGES).max() < 1
    close(wrapped(network)(IMAGES), network(IMAGES).softmax(1))
    close(wrapped(network, scores="activations")(IMAGES), network(IMAGES))


def test_activations_can_be_declared_logits():
    network = Returning(lambda net, v: net.head(v, J).sigmoid())
    close(wrapped(network)(IMAGES), network(IMAGES))
    close(wrapped(network, scores="logits")(IMAGES), network(IMAGES).softmax(1))
