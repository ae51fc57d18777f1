import pytest
import torch
from support.foreign import IMAGES, SIDE, make
from support.helpers import QUICK, close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize(
    "name", ["Parallel", "DimensionsFirst", "NaNOnBlack", "PoseAndActivation", "cnn"]
)
def test_every_explainer_and_metric_runs_or_says_why_not(name):
    model, refused = capsx.wrap(make(name), IMAGES), set()
    images = torch.stack([IMAGES[0], torch.zeros(1, SIDE, SIDE)])
    for method in sorted({*capsx.available("explainer")} - {"borrowed"}):  # it needs lenders
        try:
            result = capsx.explain(model, images, method, **QUICK.get(method, {}))
            close(
                capsx.explain(model, images[0], method, **QUICK.get(method, {})).raw,
                result.raw[:1],
                1e-3,
            )
        except capsx.NotApplicable:
            refused.add(method)
    assert refused == {
        "NaNOnBlack": {"squash-ranking"},
        "PoseAndActivation": {"squash-ranking", "routing-map"},
        "cnn": {"squash-ranking", "caps-cam", "routing-map"},
    }.get(name, set())
    result = capsx.explain(model, images, "score-cam")
    masks = (images[:1] > 0.5).expand_as(images)
    for metric in capsx.available("metric"):
        assert capsx.evaluate(model, images, result, metric, "paper", masks=masks).isfinite().all()


def test_modules_have_the_names_of_the_users_network():
    model = capsx.wrap(make("Base"), IMAGES)
    assert set(model.modules_by_name()) == {"", "conv", "primary"}
    last = capsx.explain(model, IMAGES, "layer-grad-cam").raw
    close(capsx.explain(model, IMAGES, "layer-grad-cam", layer="primary").raw, last)
    assert not torch.allclose(
        capsx.explain(model, IMAGES, "layer-grad-cam", layer="conv").raw, last
    )
    with pytest.raises(capsx.NotApplicable, match="Did you mean 'primary'"):
        capsx.explain(model, IMAGES, "layer-grad-cam", layer="primry")
