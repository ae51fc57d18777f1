"""Ray and Quantus with a real device. Each is skipped by name where its package is missing."""

import pytest
from support.helpers import close

import capsx

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")]


def test_quantus_scores_a_model_on_the_device(gpu, model, images):
    quantus = pytest.importorskip("quantus", exc_type=ImportError)  # its OpenCV needs libGL
    labels, masks = model(images).argmax(dim=1).numpy(), (images > 0.1).numpy()
    maps = capsx.explain(model, images, "vote-map", labels)
    expected = capsx.evaluate(model, images, maps, "localisation", masks=masks)

    def explain(model, inputs, targets, **_):
        return capsx.explain(model, inputs, "vote-map", targets).maps[:, None].cpu().numpy()

    found = quantus.RelevanceMassAccuracy(disable_warnings=True)(
        model=model.to(gpu),
        x_batch=images.numpy(),
        y_batch=labels,
        s_batch=masks,
        explain_func=explain,
        device=str(gpu),
    )
    close(found, expected, 1e-2)


def test_ray_workers_on_the_device_give_the_local_scores(gpu, model, tmp_path, no_figures):
    pytest.importorskip("ray")
    grid = {"models": [model], "explainers": ["vote-map"], "metrics": ["deletion"], "limit": 8}
    local = capsx.benchmark(grid, tmp_path / "local", device="cpu")
    spread = capsx.benchmark(grid, tmp_path / "ray", device=gpu.type, backend="ray")
    assert not spread.failed
    assert [row["mean"] for row in spread.rows] == pytest.approx(
        [row["mean"] for row in local.rows], rel=0.02, abs=0.02
    )
