"""The meter of whole commands, and the passes through a frozen trunk that it counts."""

import itertools

import metered_command
import pytest
import torch
import whole_commands
from support.helpers import noise

import capsx
from capsx.core import ArrayDataset
from capsx.runner.execute import score_task
from capsx.runtime.feature_store import forget_features
from capsx.toolkit import Trunk

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def test_newer_work_is_left_out_of_its_commands_row(monkeypatch):
    clock = itertools.accumulate([10, 2, 3, 40, 5])
    monkeypatch.setattr(metered_command.time, "process_time", lambda: next(clock))
    meter = metered_command.Meter()
    for name, images in (("routing", 7), ("evidence", 100)):
        with meter.apart(name, metered_command.TARGETED_ANALYSES):
            meter.add("images", images)
    meter.switch_to(metered_command.MAIN)
    rows = whole_commands.cost_rows("inspect", whole_commands.Used(meter.parts, 10**9), unit=0.002)
    assert rows == [
        ["`inspect`", "7", "0", "20", "10,000", "7,000", "**no**", "1,000", "2.0"],
        ["`inspect`: `evidence`", "100", "0", "40", "20,000", "", "", "", ""],
    ]


@pytest.fixture
def passes_of(monkeypatch):
    """Gives the result of some work, and the number of images that it sent through a trunk."""
    monkeypatch.setattr("capsx.study.ranking.files.write_study", lambda *arguments: None)
    monkeypatch.setattr("capsx.runner.report.files.write", lambda *arguments: None)
    meter = metered_command.Meter()
    monkeypatch.setattr(Trunk, "_prepared", Trunk._prepared)  # so that it is put back
    meter.count("images", Trunk, "_prepared", lambda _, images: len(images))

    def counted(work, *arguments, **keywords):
        forget_features()
        meter.parts.clear()
        return work(*arguments, **keywords), meter.parts[metered_command.MAIN]["images"]

    return counted


def on_frozen_trunk():
    return capsx.build("backbone", (1, 96, 96), 2, preset="tiny", frozen=True, seed=0).eval()


def rightly_classified(model, count):
    images = noise(count, *model.input_shape)
    return ArrayDataset(images, model(images).argmax(dim=1), model.classes)


def test_a_ranking_scores_and_explains_an_image_in_one_pass(passes_of, tmp_path):
    model = on_frozen_trunk()
    data = rightly_classified(model, 6)
    capsx.explain(model, data.images[0])  # its cells are measured once
    study, passes = passes_of(capsx.rank, model, data, tmp_path)
    assert passes == 6 + 1  # and one that tries the explainer
    torch.testing.assert_close(torch.from_numpy(study.lengths), model(data.images))


def test_a_second_head_shares_the_controls_passes(passes_of, tmp_path):
    first, second = on_frozen_trunk(), on_frozen_trunk()
    data = rightly_classified(first, 3)
    next(each for each in second.parameters() if each.requires_grad).data.mul_(1.01)
    grid = {"datasets": [data], "explainers": ["centre"], "metrics": ["relevance-gain"]}
    alone, few = passes_of(capsx.benchmark, out=tmp_path / "1", models=[second], **grid)
    both, many = passes_of(capsx.benchmark, out=tmp_path / "2", models=[first, second], **grid)
    assert few > 3 * 10 * 4 and many - few < 10
    means = [[cell.estimate.value for cell in each.cells[-4:]] for each in (alone, both)]
    assert means[0] == pytest.approx(means[1], abs=1e-6) and any(means[0])


def test_an_explainer_that_is_timed_skips_no_pass(passes_of, monkeypatch, tmp_path):
    model, passes = on_frozen_trunk(), {}

    def explain_twice(model, images, method, *arguments, **keywords):
        """The first time measures the model's cells, and leaves the images' features."""
        meter = metered_command.Meter()
        capsx.explain(model, images, method, *arguments, **keywords)
        meter.count("images", Trunk, "_prepared", lambda _, images: len(images))
        made = capsx.explain(model, images, method, *arguments, **keywords)
        passes[type(method).__name__] = meter.parts[metered_command.MAIN]["images"]
        return made

    monkeypatch.setattr(score_task, "explain", explain_twice)
    grid = {"explainers": ["grad-cam"], "metrics": ["deletion:steps=2"], "out": tmp_path}
    capsx.benchmark(models=[model], datasets=[rightly_classified(model, 3)], **grid)
    assert (passes["GradCAM"], passes["Centre"]) == (3, 0)
