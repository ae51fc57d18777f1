import sys
from types import ModuleType

import pytest
import torch
from support.foreign_batches import IMAGES
from support.helpers import close
from support.source_trees import helper, network, true_scores, write_tree

import capsx
from capsx.runner.keys import model_key

#: Other files, where the helper lies, and the text of zoo/nets/net.py.
LAYOUTS = {
    "sibling": ({}, "zoo/nets/utils.py", network("from utils import scale")),
    "late sibling": ({}, "zoo/nets/utils.py", network("", late_import="from utils import scale")),
    "relative": (
        {"zoo/__init__.py": "", "zoo/nets/__init__.py": "from .net import Net"},
        "zoo/utils.py",
        network("from ..utils import scale"),
    ),
    "own name": (
        {"zoo/__init__.py": "", "zoo/nets/__init__.py": ""},
        "zoo/utils.py",
        network("import zoo.utils", "zoo.utils.scale"),
    ),
    "namespace, relative": (
        {"zoo/nets/layers.py": "from ..utils import scale"},
        "zoo/utils.py",
        network("from .layers import scale"),
    ),
    "namespace, own name": ({}, "zoo/utils.py", network("from zoo.utils import scale")),
    "late relative": ({}, "zoo/nets/utils.py", network("", late_import="from .utils import scale")),
    "beside the package": (
        {"zoo/__init__.py": "", "zoo/nets/__init__.py": ""},
        "utils.py",
        network("from utils import scale"),
    ),
    "added to sys.path": (
        {},
        "lib/utils.py",
        network(
            "import pathlib, sys\n"
            "sys.path.append(str(pathlib.Path(__file__).parents[2] / 'lib'))\n"
            "from utils import scale"
        ),
    ),
    "package is not needed": (
        {"zoo/nets/__init__.py": "import not_installed"},
        "zoo/nets/utils.py",
        network("from utils import scale"),
    ),
}


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def lay_out(root, layout, factor):
    others, helper_file, text = LAYOUTS[layout]
    write_tree(root, {**others, helper_file: helper(factor), "zoo/nets/net.py": text})
    return f"{root}/zoo/nets/net.py:make"


def load(factory, **options):
    return capsx.load(factory, example=IMAGES, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_folders_with_the_same_names_keep_their_own_code(tmp_path, layout):
    first = load(lay_out(tmp_path / "a", layout, 2))
    key = model_key(first)
    second = load(lay_out(tmp_path / "b", layout, 5))
    assert key == model_key(first) != model_key(second)
    for model, factor in ((first, 2), (second, 5), (first, 2)):
        close(model(IMAGES), true_scores(model, IMAGES, factor))

    assert model_key(load(lay_out(tmp_path / "moved", layout, 2))) == key
    edited = load(lay_out(tmp_path / "a", layout, 3))
    close(edited(IMAGES), true_scores(edited, IMAGES, 3))
    assert model_key(edited) != key


def test_the_programs_own_module_of_the_same_name_is_neither_used_nor_lost(tmp_path, monkeypatch):
    own = ModuleType("utils")
    monkeypatch.setitem(sys.modules, "utils", own)
    model = load(lay_out(tmp_path, "late sibling", 2))
    close(model(IMAGES), true_scores(model, IMAGES, 2))
    assert sys.modules["utils"] is own


def test_a_missing_file_is_not_taken_from_another_factorys_folder(tmp_path):
    load(lay_out(tmp_path / "a", "sibling", 2))
    write_tree(tmp_path / "b", {"net.py": network("from utils import scale")})
    with pytest.raises(capsx.CapsxError, match="No module named 'utils'"):
        load(f"{tmp_path}/b/net.py:make")


@pytest.mark.parametrize("layout", ["relative", "namespace, own name"])
def test_a_factory_is_named_by_its_module(tmp_path, monkeypatch, layout):
    lay_out(tmp_path, layout, 2)
    monkeypatch.chdir(tmp_path)
    model = load("zoo.nets.net:make")
    close(model(IMAGES), true_scores(model, IMAGES, 2))
    with pytest.raises(capsx.CapsxError, match="No module named 'zoo.gone'"):
        load("zoo.gone:make")


def test_load_takes_weights_and_warns_if_it_must_guess_the_size(tmp_path):
    text = network("from utils import scale").replace("2, 12)", "2, 32)")
    write_tree(tmp_path, {"net.py": text, "utils.py": helper(1)})
    factory, images = f"{tmp_path}/net.py:make", torch.rand(2, 1, 32, 32)
    with pytest.warns(capsx.CapsxWarning, match=r"not known.*\(1, 32, 32\).*example="):
        trained = capsx.load(factory)
    trained.module.head.bias += torch.arange(3)
    torch.save(trained.module.state_dict(), tmp_path / "best.pt")
    model = capsx.load(factory, weights=tmp_path / "best.pt", example=images)
    close(model(images), trained(images))


@pytest.mark.parametrize("argument", ["weights", "example"])
def test_a_checkpoint_takes_no_weights_or_example(checkpoint, argument):
    with pytest.raises(capsx.CapsxError, match=f"Give {argument}= only with"):
        capsx.load(checkpoint, **{argument: "best.pt"})
    assert capsx.load(path=checkpoint, device="cpu").blueprint


ODD_SIZE = """
import capsx, torch
from torch import nn

def needs(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(144, classes))

def bare():
    return needs(3)

def wrapped():
    return capsx.wrap(bare(), example=torch.rand(2, 1, 12, 12))
"""


def test_each_refusal_of_a_factory_leads_on_to_one_that_loads(tmp_path):
    file = write_tree(tmp_path, {"odd.py": ODD_SIZE}) / "odd.py"
    steps = {
        "": "with one of needs, bare, wrapped",
        ":needs": "function that takes no arguments",
        ":bare": "Have the factory return capsx.wrap",
    }
    for name, advice in steps.items():
        with pytest.raises(capsx.CapsxError, match=advice):
            capsx.load(f"{file}{name}")
    assert capsx.load(f"{file}:wrapped").input_shape == (1, 12, 12)
