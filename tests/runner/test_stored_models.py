"""A run folder's trained models are reused if nothing that made them has changed."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

import capsx
from capsx import registry
from capsx.runner.execute import execution
from capsx.runner.report import tables
from capsx.runner.versions import Versions
from capsx.runtime import tensor_files
from capsx.training import checkpoint
from capsx.training.checkpoint import FORMAT_VERSION

pytestmark = [
    pytest.mark.filterwarnings("ignore:The accuracy"),
    pytest.mark.usefixtures("no_figures"),
]
#: The first release ran GRID into this folder, and was stopped after one epoch of the second seed.
#: Its tasks/ are left out.
RELEASED = Path(__file__).parents[1] / "format-1/interrupted-run"
NETWORK = "dr:channels=2,types=1,primary_dim=2,class_dim=2,decoder=false"
TRAIN = {"epochs": 2, "lr": 0.01, "precision": "float32"}
GRID = {
    "architectures": [NETWORK],
    "seeds": [0, 1],
    "explainers": [],
    "metrics": ["average-drop", "density"],
    "limit": 2,
    "train": TRAIN,
}


@pytest.fixture
def folder(tmp_path):
    if torch.__version__ < "2.14":  # they then count as other images, and the models are retrained
        pytest.skip("older versions of torch round the enlarged digits differently")
    return shutil.copytree(RELEASED, tmp_path / "run")


@pytest.fixture
def trained():
    """The title of each training task that ends."""
    titles = []

    def note(task):
        if task["kind"] == "train":
            titles.append(task["title"])

    capsx.register("hook", "spy", SimpleNamespace(capsx_task_finished=capsx.hookimpl(note)))
    return titles


def first_subject(folder, **keys):
    return capsx.benchmark(GRID, folder, dry_run=True, **keys).manifest.subjects[0]


def finished_file(folder):
    return folder / json.loads((folder / "run.json").read_text())["subjects"][0]["checkpoint"]


def edit_description(file, edit, version=1):
    tensors, description = tensor_files.read(file, "checkpoint", version)
    edit(description)
    file.write_bytes(tensor_files.pack("checkpoint", version, tensors, description))


def test_a_finished_model_is_kept_and_an_unfinished_one_goes_on(folder, trained):
    finished = finished_file(folder).rename(folder / "models/renamed.safetensors")
    (unfinished,) = set(folder.glob("models/*")) - {finished}
    content, first_epoch = finished.read_bytes(), capsx.load(unfinished).history["epochs"]
    assert len(first_epoch) == 1

    results = capsx.benchmark(GRID, folder)
    assert len(trained) == 1 and "seed1" in trained[0]
    assert [folder / model["checkpoint"] for model in results.models] == [finished, unfinished]
    assert finished.read_bytes() == content
    epochs = capsx.load(unfinished).history["epochs"]
    assert len(epochs) == 2 and epochs[:1] == first_epoch
    assert results.retrained == [] and {cell.status for cell in results.cells} == {"ok"}
    stored = json.loads((RELEASED / "run.json").read_text())["subjects"][0]
    assert results.models[0]["accuracy"] == pytest.approx(stored["accuracy"], abs=0.01)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"train": {"epochs": 3}}, "epochs was 2 and is now 3"),
        ({"train": {"standardise": True}}, "standardise was False and is now True"),
        ({"seeds": [5]}, "seed was 0 and is now 5"),
        ({"routers": ["uniform"]}, "router was 'dynamic' and is now 'uniform'"),
        ({"architectures": [NETWORK.replace("types=1", "types=2")]}, "types was 1 and is now 2"),
    ],
)
def test_a_change_to_the_grid_is_named(folder, keys, reason):
    subject = first_subject(folder, **keys)
    assert (subject.checkpoint, subject.why_retrained) == ("", reason)


def test_other_training_images_are_named(folder):
    reason = first_subject(folder, datasets=[capsx.dataset("digits", limit=50)]).why_retrained
    assert "the training data has other images or labels" in reason


def test_a_best_epoch_that_was_chosen_on_other_images_is_not_reused(tmp_path):
    keys = {"datasets": [capsx.dataset("digits", limit=50)], "seeds": [0]}
    keys["train"] = {"epochs": 1, "keep_best": True}
    capsx.benchmark(GRID, tmp_path, **keys)
    assert first_subject(tmp_path, **keys).checkpoint
    file = finished_file(tmp_path)
    edit_description(
        file, lambda about: about["training"].update(validation_fingerprint="0"), FORMAT_VERSION
    )
    file.rename(file.with_stem("earlier"))
    subject = first_subject(tmp_path, **keys)
    assert subject.checkpoint == "" and "other validation images" in subject.why_retrained


@pytest.mark.parametrize(("kind", "name"), [("architecture", "dr"), ("router", "dynamic")])
def test_a_raised_revision_is_named(folder, monkeypatch, kind, name):
    monkeypatch.setattr(registry.load(kind, name), "revision", 2)
    subject = first_subject(folder)
    assert subject.checkpoint == ""
    assert subject.why_retrained == f"the {kind} was at revision 1 and is now at 2"


def test_a_third_partys_model_of_the_first_release_is_not_trusted(folder):
    edit_description(finished_file(folder), lambda about: about["packages"].update(router="theirs"))
    subject = first_subject(folder, seeds=[0])
    assert subject.checkpoint == "" and "does not record its plugins' code" in subject.why_retrained


def test_an_added_seed_replaces_nothing(folder):
    assert capsx.benchmark(GRID, folder, dry_run=True, seeds=[0, 1, 2]).retrained == []


def test_an_edited_loss_is_named_once_in_the_terminal_and_the_report(tmp_path, trained, caplog):
    def run(scale):
        class Network(registry.load("architecture", "dr")):
            def loss(self, *arguments):
                return scale * super().loss(*arguments)

        capsx.register("architecture", "mine", Network)
        mine = NETWORK.replace("dr:", "mine:")
        return capsx.benchmark(GRID, tmp_path, architectures=[mine], seeds=[0], train={"epochs": 1})

    assert run(1).retrained == run(1).retrained == [] and len(trained) == 1
    (note,) = run(2).retrained
    assert note.endswith("is trained again: the code of its architecture or router has changed.")
    assert len(trained) == 2 and caplog.messages == [note]
    assert note in (tmp_path / "report.html").read_text()
    assert capsx.write_report(tmp_path).retrained == [note]
    assert run(2).retrained == [] and len(trained) == 2


@pytest.mark.parametrize(("budget", "loads"), [(execution.MAX_WAITING_BYTES, 1), (0, 2)])
def test_a_model_is_hashed_once_and_loaded_once_if_it_fits(folder, monkeypatch, budget, loads):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or original(*given))

    count(checkpoint, "from_bytes")
    count(Versions, "of_model")
    monkeypatch.setattr(execution, "MAX_WAITING_BYTES", budget)
    assert not capsx.benchmark(GRID, folder, seeds=[0]).failed
    assert (calls.count("from_bytes"), calls.count("of_model")) == (loads, 1)


def test_the_first_releases_average_drop_is_still_shown_beside_density(folder):
    results = capsx.write_report(folder)
    subject, (drop, density) = results.manifest.subjects[0], results.manifest.metrics
    assert "density" in tables.leaderboard(results, subject, drop, None).headings
    assert "density" not in tables.leaderboard(results, subject, density, None).headings


def test_recompute_keeps_the_checkpoint_that_it_replaces(folder, trained):
    file = finished_file(folder)
    content = file.read_bytes()
    capsx.benchmark(GRID, folder, seeds=[0], explainers="none", recompute="dr")
    (kept,) = folder.glob("models/*.earlier-*")
    assert kept.read_bytes() == content != file.read_bytes() and len(trained) == 1
    assert folder / first_subject(folder).checkpoint == file


def test_another_model_under_a_stored_ones_name_is_neither_used_nor_lost(tmp_path, trained):
    keys = {"datasets": [capsx.dataset("digits", limit=50)], "explainers": "none"}
    results = capsx.benchmark(GRID, tmp_path, **keys)
    first, second = (tmp_path / model["checkpoint"] for model in results.models)
    shutil.copy(second, first)
    for _ in range(2):
        file = tmp_path / capsx.benchmark(GRID, tmp_path, **keys).models[0]["checkpoint"]
        assert capsx.load(file).history["settings"]["seed"] == 0 and len(trained) == 3
    assert first.read_bytes() == second.read_bytes()


def test_a_trunks_weights_count_by_their_content(tmp_path):
    timm = pytest.importorskip("timm")
    file, out = tmp_path / "trunk.safetensors", tmp_path / "run"
    keys = {"datasets": [capsx.dataset("digits", limit=20)], "seeds": [0], "explainers": "none"}
    keys["architectures"] = [{"name": "cnn", "trunk": "test_resnet", "pretrained": str(file)}]
    keys["train"] = {"epochs": 1}

    def replace_weights(seed):
        torch.manual_seed(seed)
        save_file(timm.create_model("test_resnet").state_dict(), file)

    replace_weights(0)
    capsx.benchmark(GRID, out, **keys)
    replace_weights(1)
    assert first_subject(out, **keys).why_retrained == f"the file {file} has changed"
    # The last release recorded no digest, so the frozen trunk itself is compared.
    edit_description(
        finished_file(out), lambda about: about["training"]["code"].pop("files"), FORMAT_VERSION
    )
    assert "does not record" in first_subject(out, **keys).why_retrained
    replace_weights(0)
    assert first_subject(out, **keys).checkpoint
