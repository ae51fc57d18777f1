"""The whole path, on data that needs no download."""

import os
from pathlib import Path

from capsx import api, registry
from capsx.core import Architecture, Dataset, Section
from capsx.drawing.pages import embedded, render
from capsx.runner.benchmarking import run_folder, run_grid
from capsx.runner.results import Results
from capsx.study.inspection.inspecting import inspect
from capsx.study.ranking.files import ranking_folder
from capsx.study.ranking.rank import rank
from capsx.training.saving import check_destination
from capsx.training.train import train

_TEMPLATES = Path(__file__).parent / "report/templates"
_CHECKED_IMAGES = 4


def demo(out: str | os.PathLike[str] = "runs/demo", device: str = "auto", seed: int = 0) -> Results:
    """Train `dr` on `digits`, then explain, check, score and rank with it.

    `dr` is the network of [Sabour et al. (2017)](https://arxiv.org/abs/1710.09829). The folder
    `out` gets the model as `dr.safetensors`, `report.html`, and the ranking study in `ranking/`.
    The report also shows checked heatmaps, and the evidence that the model has learnt to use.

    Returns:
        The benchmark's `Results`, whose `conclusions` say which explainer to use.

    Raises:
        CapsxError: if `out` cannot be written or is another command's, or
            `device` is not available.
    """
    folder = run_folder(out, "demo")
    path = check_destination(folder.path / "dr.safetensors")
    test_images = api.dataset("digits", split="test")
    # A folder that cannot take the ranking is refused before any training.
    ranking_folder(folder.path / "ranking", test_images, with_morph=False)
    model = api.build("dr", (1, 28, 28), 10, seed=seed, channels=32)
    train(model, api.dataset("digits"), 4, seed, batch_size=32, lr=5e-3, out=path, device=device)
    links = {"Which explainer to use: the benchmark's report": "../report.html"}
    study = rank(model, test_images, path.parent / "ranking", classes="8", links=links)
    ranking = render(
        _TEMPLATES / "ranking_section.html",
        link="ranking/report.html",
        source=embedded(study.plot("8")),
    )
    grid = {
        "models": [model],
        "explainers": ["auto", "caps-cam", "grad-cam", "integrated-gradients"],
        "metrics": ["relevance-gain", "model-sensitivity", "class-sensitivity"],
        "limit": 50,
        "seed": seed,
    }
    sections = [
        _checked_maps(model, test_images, seed),
        _evidence(model, test_images, seed),
        Section("Ranking by capsule length", ranking),
    ]
    return run_grid(folder, None, grid, device=device, sections=sections)


def _checked_maps(model: Architecture, data: Dataset, seed: int) -> Section:
    images, _ = data.batch(range(_CHECKED_IMAGES))
    figures = {
        method: embedded(api.explain(model, images, method, check=True, seed=seed).plot())
        for method in ("auto", "random")
    }
    return Section("Checked heatmaps", render(_TEMPLATES / "checks_section.html", figures=figures))


def _evidence(model: Architecture, data: Dataset, seed: int) -> Section:
    analysis = registry.create("analysis", "evidence")
    (found,) = inspect(model, data, analyses=[analysis], seed=seed).results.values()
    return analysis.section(found)
