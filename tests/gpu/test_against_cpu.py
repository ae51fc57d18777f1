"""A real device gives the CPU's results, to within rounding."""

import copy
from functools import partial

import pytest
import torch
from support import foreign
from support.helpers import QUICK, close, noise, routers_of, shape_for, tiny_or

import capsx
from capsx.core import Explainer

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")]
#: A share of the largest value. Rounding can flip a ReLU, which moves a gradient by more than itself.
TOLERANCE = 1e-2
ARCHITECTURES = capsx.available("architecture")
PAIRS = [(name, router) for name in ARCHITECTURES for router in routers_of(name)]


def small(architecture="dr", router=None):
    options = tiny_or(architecture, channels=4, types=2)
    if "preset" in options:
        options["dropout"] = 0  # a GPU draws other random numbers than the CPU
    return capsx.build(architecture, shape_for(architecture), 4, router=router, seed=0, **options)


def four_classes(device="cpu", shape=(1, 28, 28)):
    images, labels = noise(16, *shape), torch.arange(16) % 4
    return torch.utils.data.TensorDataset(images.to(device), labels.to(device))


@pytest.mark.parametrize(("architecture", "router"), PAIRS)
def test_networks(gpu, architecture, router):
    model, images = small(architecture, router), noise(2, *shape_for(architecture))
    expected = capsx.explain(model, images, "vote-map", 1).raw
    close(capsx.explain(model.to(gpu), images, "vote-map", 1).raw.cpu(), expected, TOLERANCE)


def test_a_paper_model(gpu, images):
    model = capsx.build("dr", (1, 28, 28), 10, "paper", seed=0)
    expected = capsx.explain(model, images, "saliency", 1).raw
    close(capsx.explain(model.to(gpu), images, "saliency", 1).raw.cpu(), expected, TOLERANCE)


@pytest.mark.parametrize("name", capsx.available("explainer"))
def test_explainers(gpu, name, model, images):
    explain = partial(
        capsx.explain, method=name, target=3 if name == "borrowed" else None, **QUICK.get(name, {})
    )
    expected = explain(model, images).raw
    close(explain(model, images.to(gpu)).raw.cpu(), expected)
    close(explain(model.to(gpu), images).raw.cpu(), expected, TOLERANCE)


@pytest.mark.parametrize("name", capsx.available("metric"))
def test_metrics(gpu, name, model, images):
    maps = capsx.explain(model, images, "vote-map")
    evaluate = partial(capsx.evaluate, images=images, result=maps, metric=name, masks=images > 0.1)
    expected = evaluate(model)
    found = evaluate(model.to(gpu)).cpu()
    torch.testing.assert_close(found, expected, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_training(gpu, architecture):
    def losses(device, precision):
        model, data = small(architecture).to(device), four_classes(device, shape_for(architecture))
        rows = capsx.train(model, data, 2, batch_size=8, lr=1e-3, precision=precision)
        assert model.device == torch.device(device)
        return [row["loss"] for row in rows]

    expected = losses("cpu", "float32")
    assert losses(gpu, "float32") == pytest.approx(expected, rel=0.02)
    assert losses(gpu, "auto") == pytest.approx(expected, rel=0.1)  # bf16, where that is fast


def test_a_checkpoint_from_the_device_opens_on_the_cpu(gpu, tmp_path):
    model = small().to(gpu)
    capsx.train(model, four_classes(), 1, out=tmp_path / "model.safetensors")
    loaded = capsx.load(tmp_path / "model.safetensors").cpu()
    torch.testing.assert_close(loaded.state_dict(), model.cpu().state_dict(), rtol=0, atol=0)


def test_rank(gpu, model):
    data = capsx.dataset("digits", split="test", limit=30)
    expected = capsx.rank(model, data)
    found = capsx.rank(model.to(gpu), data)
    close(found.length, expected.length, 1e-3)
    close(found.ssim, expected.ssim, TOLERANCE)


class Portable(foreign.Base):
    def route(self, u):
        votes = torch.matmul(self.W, u[:, :, None, :, None]).squeeze(-1)
        logits = votes.new_zeros(votes.shape[:3])
        for _ in range(3):
            v = self.squash((self.couple(logits)[..., None] * votes).sum(1))
            logits = logits + (votes * v[:, None]).sum(-1)
        return v


@pytest.mark.parametrize("method", ["caps-cam", "vote-map"])
def test_wrap(gpu, method):
    torch.manual_seed(0)
    module = Portable().eval()
    there = capsx.wrap(copy.deepcopy(module).to(gpu), foreign.IMAGES, verbose=False)
    here = capsx.wrap(module, foreign.IMAGES, verbose=False)
    assert there.device == gpu
    expected = capsx.explain(here, foreign.IMAGES, method, 1).raw
    close(capsx.explain(there, foreign.IMAGES, method, 1).raw.cpu(), expected, TOLERANCE)


def test_a_benchmark(gpu, model, tmp_path, no_figures):
    grid = {"explainers": ["caps-cam", "vote-map"], "metrics": ["deletion", "aopc"], "limit": 8}

    def means(folder, device):
        results = capsx.benchmark(grid, tmp_path / folder, models=[model], device=device)
        assert not results.failed
        return [row["mean"] for row in results.rows]

    assert means("there", str(gpu)) == pytest.approx(means("here", "cpu"), rel=0.02, abs=0.02)


@pytest.fixture
def tf32_allowed():
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
    matmul.allow_tf32 = cudnn.allow_tf32 = cudnn.benchmark = True
    yield
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before


def test_float32_is_exact_within_a_call_and_the_flags_come_back(gpu, model, images, tf32_allowed):
    matrix, layer, kernel = noise(256, 256) - 0.5, noise(8, 64, 16, 16), noise(64, 64, 3, 3) - 0.5
    seen = {}

    class Probe(Explainer):
        def attribute(self, model, batch):
            seen["product"] = matrix.to(gpu) @ matrix.to(gpu)
            seen["convolution"] = torch.conv2d(layer.to(gpu), kernel.to(gpu))
            with torch.backends.cudnn.flags(enabled=False):  # as some users' models do
                return batch.images.mean(dim=1)

    capsx.explain(model.to(gpu), images, Probe())
    # TF32 errs by about 3e-4 of the largest value.
    close(seen["product"].cpu(), matrix.double() @ matrix.double(), 3e-5)
    close(seen["convolution"].cpu(), torch.conv2d(layer.double(), kernel.double()), 3e-5)
    assert torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32 and torch.backends.cudnn.benchmark
