import itertools

import pytest
import torch
from support import reference
from support.helpers import close, noise, shape_for, tiny_or

import capsx
from capsx.core import Trace

#: The others are in test_trunks.py and test_signals_and_volumes.py.
WITHOUT_TRUNK = [
    name
    for name in capsx.available("architecture")
    if not tiny_or(name) and len(shape_for(name)) == 3
]
ON_A_GRID = [name for name in WITHOUT_TRUNK if name != "efficient"]
PAIRS = list(itertools.product(WITHOUT_TRUNK, capsx.available("router")))


def small(architecture, router=None, shape=(1, 28, 28), classes=10):
    narrow = {"conv1_types": 4, "conv2_types": 4} if architecture == "em" else {"decoder": False}
    return capsx.build(
        architecture, shape, classes, router=router, seed=0, channels=8, types=4, **narrow
    )


@pytest.mark.parametrize(("architecture", "router"), PAIRS)
def test_every_router_trains_in_every_architecture(architecture, router, digits, tmp_path):
    data = capsx.dataset("digits", limit=400)
    model = small(architecture, router)
    # At 1e-2, whether the dr kinds learn with the em router depends on the processor's rounding.
    epochs, lr = (5, 5e-3) if router == "em" and architecture != "em" else (3, 1e-2)
    capsx.train(model, data, epochs=epochs, batch_size=16, lr=lr)
    images, labels = digits.batch(range(100))
    scores = model(images)
    assert (scores.argmax(dim=1) == labels).float().mean() > 0.4

    close(torch.cat([model(image[None]) for image in images[:4]]), scores[:4], 1e-3)
    capsx.save(model, tmp_path / "m")
    assert torch.equal(capsx.load(tmp_path / "m")(images), scores)
    cams = ["caps-cam", "score-cam", "grad-cam", "grad-cam++"] if architecture in ON_A_GRID else []
    for method in [*cams, "vote-map"]:
        assert capsx.explain(model, images[:2], method).raw.std() > 0


@pytest.mark.parametrize(("architecture", "router"), PAIRS)
@pytest.mark.parametrize(("shape", "classes"), [((3, 40, 56), 3), ((1, 28, 28), 47)])
def test_other_shapes(architecture, router, shape, classes):
    model, images = small(architecture, router, shape, classes).eval(), noise(2, *shape)
    if router == "self":  # it starts with equal scores for every class
        for name, weights in model.named_parameters():
            if name.endswith("router.weights"):
                weights.data = noise(*weights.shape)
    scores = model(images)
    assert scores.shape == (2, classes) and 0 <= scores.min() < scores.max() <= 1
    close(model(images[1:]), scores[1:], 1e-3)
    method = "caps-cam:align=receptive-field" if architecture in ON_A_GRID else "auto"
    assert capsx.explain(model, images, method).maps.shape == (2, *shape[1:])


def test_dr_is_two_convolutions_and_the_routing_loops():
    model = capsx.build("dr", (3, 19, 21), 3, seed=0, channels=4, types=2, leak=0.0).double()
    image, (first, second) = noise(1, 3, 19, 21).double(), (model.features[0], model.primary[0])
    channels = second(first(image).relu())[0]
    cells = itertools.product(range(2), range(2), range(3))
    poses = torch.stack([reference.squash(channels[8 * k : 8 * k + 8, y, x]) for k, y, x in cells])
    trace = model.trace(image)
    close(trace.layers["primary"][0].flatten(1).T, poses, 1e-10)
    close(trace.capsules[0], reference.dynamic_routing(poses, model.weights), 1e-10)


def test_efficient_is_five_convolutions_and_attention_routing():
    model = small("efficient", shape=(1, 13, 15), classes=3).eval().double()
    model.router.prior.data = noise(3, 4).double()
    image = noise(1, 1, 13, 15).double()
    features = model.features(image)[0]
    channels = (features * model.primary.weight[:, 0]).sum(dim=(1, 2)) + model.primary.bias
    poses = [(1 - (-s.norm()).exp()) * s / s.norm() for s in channels.split(8)]
    links = list(itertools.product(range(4), range(3)))
    votes = {(i, j): poses[i] @ model.weights[i, :, j] for i, j in links}
    parents, _, _ = reference.attention_routing(
        votes, {(i, j): model.router.prior[j, i] for i, j in links}
    )
    assert features.shape == (32, 2, 3)
    close(model.trace(image).capsules[0], torch.stack(list(parents.values())), 1e-10)


def test_the_losses(model, images):
    scores, labels = torch.tensor([[0.6, 0.3, 0.05]]), torch.tensor([0])
    margin = small("dr").loss(Trace(scores), None, labels, 0)
    assert margin == pytest.approx(0.3**2 + 0.5 * 0.2**2)
    assert small("em").loss(Trace(scores), None, labels, 0) == 0
    assert small("em").loss(Trace(scores), None, labels, 1) == pytest.approx(0.6**2 + 0.35**2)

    trace, labels = model.trace(images[:1]), torch.tensor([4])
    masked = torch.zeros_like(trace.capsules)
    masked[0, 4] = trace.capsules[0, 4]
    error = (model.decoder(masked) - images[:1]).square().mean()
    expected = capsx.core.margin_loss(trace.scores, labels) + 0.392 * error
    close(model.loss(trace, images[:1], labels, 0), expected)


@pytest.mark.parametrize(("architecture", "published"), [("dr", 8_215_568), ("em", 310_000)])
def test_the_paper_presets_have_the_published_sizes(architecture, published):
    model = capsx.build(architecture, (1, 28, 28), 10, "paper")
    count = sum(parameter.numel() for parameter in model.parameters())
    assert count == pytest.approx(published, rel=0 if architecture == "dr" else 0.04)


@pytest.mark.parametrize("architecture", ON_A_GRID)
def test_receptive_field_centres_are_where_the_gradient_is(architecture):
    model, image = small(architecture).eval(), noise(1, 1, 28, 28).requires_grad_()
    if architecture == "dr-tra":
        del model.features[-1]  # attention sees everything
    (gradient,) = torch.autograd.grad(model.trace(image).layers["primary"][..., 2, 3].sum(), image)
    seen, centres = gradient[0, 0].nonzero(), model.centres["primary"]
    middle = (seen.amin(dim=0) + seen.amax(dim=0)) / 2
    assert middle.tolist() == [centres.first[a] + centres.step[a] * (2, 3)[a] for a in (0, 1)]


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_too_large_is_refused_before_anything_is_allocated(preset):
    with torch.profiler.profile(profile_memory=True) as profile:
        message = pytest.raises(capsx.CapsxError, capsx.build, "dr", (1, 224, 224), 10, preset)
    assert message.match("GB.* image_size=")
    assert max(event.cpu_memory_usage for event in profile.events()) < 2**20


@pytest.mark.parametrize("architecture", ON_A_GRID)
def test_too_small_is_refused(architecture):
    assert small(architecture, shape=(1, 17, 17)).eval()(noise(1, 1, 17, 17)).isfinite().all()
    with pytest.raises(capsx.CapsxError, match=r"at least 17 x 17.* image_size=28"):
        small(architecture, shape=(1, 16, 40))
