"""`wrap` and factories on the simulated device, against the same on the CPU."""

import copy
import pickle

import pytest
import torch
from support import foreign, foreign_couplings, foreign_primary, foreign_routing
from torch.testing import assert_close

import capsx
from capsx.core import CapsxError
from capsx.runtime.seeding import seeded

pytestmark = pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")
IMAGES = foreign.IMAGES

NETWORKS = [
    *((foreign, name) for name in ("ByPosition", "Parallel", "Scrambled", "NaNOnBlack")),
    *((foreign, name) for name in ("FixedBatch", "MatrixCapsules")),
    *((foreign_primary, name) for name in ("Multiplied", "PooledAndSquashed")),
    (foreign_routing, "MaskedByLabel"),
    (foreign_couplings, "ConvolutionalEM"),
]

SOURCE = """
import torch
from torch import nn

SCALE = torch.linspace(1, 2, 4).cuda()


def squash(s):
    square = (s**2).sum(-1, keepdim=True)
    return square / (1 + square) * s / (square + 1e-9).sqrt()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = [nn.Conv2d(1, 8, 8, 4).cuda()]
        self.W = nn.Parameter(torch.randn(32, 3, 5, 4, device="cuda:1"))
        self.gain = torch.full((4,), 2.0)
        self.decoder = nn.Sequential(nn.Linear(15, 400), nn.Sigmoid()).to("cuda")

    def forward(self, x):
        x = self.convs[0](x.cuda()).permute(0, 2, 3, 1).reshape(len(x), -1, 4)
        votes = torch.einsum("ijdz,biz->bijd", self.W, squash(x * self.gain * SCALE))
        logits = LOGITS
        for _ in range(2):
            v = squash((logits.softmax(2)[..., None] * votes).sum(1)).to("cuda")
            logits += (votes * v[:, None]).sum(-1).detach()
        longest = v.norm(dim=-1).argmax(1, keepdim=True)
        mask = torch.zeros(len(x), 3).scatter_(1, longest.cpu(), 1.0).cuda(0)
        return v, self.decoder((v * mask[..., None]).flatten(1))


def make():
    return Net().cuda()
"""
LOGITS = [
    "torch.zeros(len(x), 32, 3)",
    "torch.FloatTensor(len(x), 32, 3).zero_()",
    "torch.zeros(len(x), 32, 3).type(torch.cuda.FloatTensor)",
]


def factory(folder, logits=LOGITS[0], source=SOURCE):
    (folder / "net.py").write_text(source.replace("LOGITS", logits))
    return f"{folder}/net.py:make"


def assert_same(model, expected, images):
    assert model.findings == expected.findings
    assert model.capabilities == expected.capabilities
    assert model.centres == expected.centres
    trace = model.trace(images.to(model.device), routing=True)
    true_trace = expected.trace(images, routing=True)
    for layer, true_layer in zip(trace.routing, true_trace.routing, strict=True):
        assert layer.reach.device == model.device
        assert_close(layer.couplings.cpu(), true_layer.couplings)
    if trace.routing:
        unrouted = model.scores_without_routing(images.to(model.device))
        assert_close(unrouted.cpu(), expected.scores_without_routing(images))
    assert_close(trace.scores.cpu(), true_trace.scores)
    assert_close({k: v.cpu() for k, v in trace.layers.items()}, true_trace.layers)
    if expected.decoder is not None:
        assert_close(model.decoder(trace.capsules).cpu(), expected.decoder(true_trace.capsules))
    maps, true_maps = (capsx.explain(each, images, "vote-map").maps for each in (model, expected))
    assert_close(maps.cpu(), true_maps, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("file", "name"), NETWORKS, ids=[name for _, name in NETWORKS])
def test_wrap_finds_on_the_device_what_it_finds_on_the_cpu(simulated, file, name):
    images = getattr(file, "IMAGES", IMAGES)
    with seeded(0):
        network = getattr(file, name)()
    expected = capsx.wrap(network, images, verbose=False)
    model = capsx.wrap(network.to(simulated.device), images, verbose=False)
    assert model.device == simulated.device
    assert model.found == expected.found
    assert_same(model, expected, images[:2])
    assert not simulated.float64


@pytest.mark.parametrize("logits", LOGITS)
def test_code_for_cuda_runs_on_any_device(simulated, tmp_path, logits):
    plain = SOURCE.replace(".cuda()", "").replace(".cuda(0)", "").replace('.to("cuda")', "")
    plain = plain.replace(', device="cuda:1"', "")
    expected = capsx.load(factory(tmp_path, source=plain), example=IMAGES)
    assert {"decoder", "frozen", "capsule-layers", "routing"} <= expected.capabilities
    assert "CUDA" not in expected.found["device"]

    model = capsx.load(factory(tmp_path, logits), "sim", example=IMAGES)
    assert model.device == simulated.device
    assert "names CUDA (net.py:5)" in model.found["device"]
    assert_same(model, expected, IMAGES[:2])
    assert_same(model.cpu(), expected, IMAGES[:2])


def test_a_moved_model_stays_right_and_uploads_nothing(simulated, tmp_path):
    source = SOURCE.replace(" * SCALE", "").replace("longest.cpu()", "longest")
    expected = capsx.load(factory(tmp_path, source=source), example=IMAGES)
    model = copy.deepcopy(expected).to(simulated.device)
    assert_same(model, expected, IMAGES[:2])
    images = IMAGES.to(simulated.device)
    simulated.reset()
    model.decoder(model.trace(images, frozen=True).capsules)
    assert not simulated.waits
    assert expected.module.gain.is_cpu


def test_a_model_that_came_back_from_the_device_can_be_sent_to_a_worker(simulated):
    model = capsx.wrap(foreign.Base().to(simulated.device), IMAGES, verbose=False).cpu()
    assert b"SimulatedTensor" not in pickle.dumps(model)


@pytest.mark.parametrize("name", ["Base", "DimensionsFirst"])
def test_a_wrapped_model_adds_no_waits_to_explaining(simulated, name):
    model = capsx.wrap(getattr(foreign, name)().to(simulated.device), IMAGES, verbose=False)
    for method in ("saliency", "grad-cam", "caps-cam", "vote-map"):
        simulated.reset()
        capsx.explain(model, IMAGES[:2], method)
        assert not [wait for wait in simulated.waits if " adapt/" in wait], method


@pytest.mark.skipif(torch.cuda.is_available(), reason="with CUDA, these lines run")
@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("LOGITS", "torch.cuda.FloatTensor(len(x), 32, 3).zero_()", "line 24.*torch.FloatTensor"),
        ("torch.full((4,), 2.0)", "torch.cuda.FloatTensor([2])", "line 18.*torch.FloatTensor"),
        ("SCALE =", "torch.cuda.set_device(0); SCALE =", "line 5.*Remove that call"),
    ],
)
def test_what_cannot_run_without_cuda_is_refused_by_its_line(tmp_path, old, new, advice):
    with pytest.raises(CapsxError, match=f"net.py, {advice}"):
        capsx.load(factory(tmp_path, source=SOURCE.replace(old, new)), example=IMAGES)


def test_a_benchmark_probes_a_factory_on_its_device(simulated, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def forward(self, x):\n"
        "        assert not x.is_cpu\n"
        "        return super().forward(x.cuda())\n"
        "def make():\n"
        "    return Net(nn.Conv2d(1, 4, 7, 7), nn.ReLU(), nn.Flatten(), nn.Linear(64, 10)).cuda()\n"
    )
    grid = {
        "datasets": ["digits"],
        "explainers": ["grad-cam"],
        "metrics": ["deletion"],
        "limit": 2,
    }
    models = [f"{tmp_path}/net.py:make"]
    results = capsx.benchmark(grid, tmp_path / "run", device="sim", models=models, dry_run=True)
    assert results.cells
