import numpy as np
import pytest
import torch
from support import foreign
from support.analysis_runs import measured, text_of
from support.helpers import close, noise, tiny_or

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import ArrayDataset
from capsx.data.views import View
from capsx.plugins.analyses.capsule_types import searching
from capsx.plugins.analyses.capsule_types.analysis import CapsuleTypesAnalysis
from capsx.plugins.analyses.capsule_types.analysis import conclusion as conclusion_of
from capsx.plugins.analyses.capsule_types.searching import CapsuleType, CapsuleTypes, ExcitingImage


def measure(models, data, **options):
    return measured(CapsuleTypesAnalysis(), models, data, **options)


def page(found):
    return text_of(CapsuleTypesAnalysis(), found)


def random_data(*shape, count=10):
    return ArrayDataset(noise(count, *shape), torch.arange(count) % 2, ["<b>$x$" * 9, "b"])


def check_against_sorting(found, activations, first_index=0):
    for each in found.types:
        peaks = [float(image[each.number].max()) for image in activations.detach()]
        best = sorted(range(len(peaks)), key=lambda index: -peaks[index])[:6]
        assert [image.index - first_index for image in each.strongest] == best
        close([image.excitation for image in each.strongest], [peaks[index] for index in best])
        close([each.mean, each.deviation], [np.mean(peaks), np.std(peaks)])


def test_the_streamed_images_are_those_of_a_full_sort(model, digits):
    data = View(digits, torch.arange(30))
    images, _ = data.batch(range(30))
    found = measure(model, data, batch_size=4)
    check_against_sorting(found, model.trace(images).layers["primary"].norm(dim=1))
    shown = images[[image.index for image in found.types[1].strongest]]
    assert torch.equal(found.pictures[1].images, shown)
    expected = capsx.explain(model, shown, f"type-map:type=1,align={found.align}")
    close(found.pictures[1].maps, expected.maps)


def test_the_conclusion_counts_types_that_prefer_a_class_or_the_same_images():
    def conclusion(first_images, mean):
        types = [
            CapsuleType(0, mean, 0.1, [ExcitingImage(i, None, i // 8, 1) for i in range(n, n + 6)])
            for n in first_images
        ]
        found = CapsuleTypes(layer="primary", images=100, chance_of_one_label=0.5, types=types)
        return " ".join(conclusion_of(found))

    assert conclusion([0, 6, 12], 0.5).endswith(
        "For 1 of them, the 6 most exciting images are all labelled alike. "
        "By chance that would hold for 1.5."
    )
    alike = conclusion([6, 6, 6], 0.99)
    assert "None has" in alike and "hold 6 different" in alike and "says little" in alike


def test_em_is_ranked_by_its_own_activations():
    model, data = capsx.build("em", (1, 28, 28), 2, seed=0).eval(), random_data(1, 28, 28, count=7)
    children = model.trace(data.images, routing=True).routing[0].children
    check_against_sorting(measure(model, data), children.activations.unflatten(1, children.grid))


def test_folds_show_the_first_on_its_own_images():
    models = [capsx.build("dr", (3, 28, 28), 2, seed=s, channels=4, types=2) for s in (0, 1)]
    data = random_data(3, 28, 28, count=16)
    found = measure(FoldModels(models, np.array([1] * 8 + [0] * 8)), data)
    lengths = models[0].trace(data.images[8:]).layers["primary"].norm(dim=1)
    check_against_sorting(found, lengths, first_index=8)
    assert "fold 1's, on the 8 images that it held out" in page(found)


def test_a_grid_of_one_cell_has_no_maps(monkeypatch):
    monkeypatch.setattr(searching, "MOST_DRAWN_TYPES", 2)
    found = measure(capsx.build("efficient", (1, 28, 28), 2, seed=0), random_data(1, 28, 28))
    most_varying = sorted(found.types, key=lambda each: each.deviation)[-2:]
    assert set(found.pictures) == {each.number for each in most_varying}
    assert all(each.maps is None for each in found.pictures.values())
    text = page(found)
    assert "no maps" in text and "Only the 2 types" in text
    assert len(CapsuleTypesAnalysis().figures(found)) == 2


def test_an_ordinary_network_shows_its_channels(monkeypatch):
    monkeypatch.setattr(searching, "MOST_DRAWN_TYPES", 1)
    model = capsx.build("cnn", (3, 64, 64), 2, seed=0, **tiny_or("cnn"))
    assert "has no capsules" in page(measure(model, random_data(3, 64, 64)))


def test_images_that_are_all_alike_are_not_ranked(model):
    found = measure(model, ArrayDataset(torch.zeros(3, 1, 28, 28), torch.zeros(3), model.classes))
    assert not found.pictures and "every image is equally exciting" in page(found)


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_a_wrapped_model_has_types_or_says_why_not():
    images = noise(8, 1, foreign.SIDE, foreign.SIDE)
    model = capsx.wrap(foreign.make("ByPosition"), images)
    data = ArrayDataset(images, torch.zeros(8), model.classes)
    check_against_sorting(measure(model, data), model.trace(images).layers["primary"].norm(dim=1))
    flat = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(foreign.SIDE**2, foreign.J))
    assert ">There are no capsule types" in page(measure(capsx.wrap(flat, images), data))
