"""What a grid means."""

import pytest
from support.grids import TINY
from support.helpers import read_csv

import capsx
from capsx import registry
from capsx.cli.benchmark import display_names
from capsx.runner.plan.experiments import plan_experiments
from capsx.runner.plan.grid import make_grid

pytestmark = pytest.mark.usefixtures("no_figures")


def planned(tmp_path, grid=None, **keys):
    return capsx.benchmark(grid, tmp_path / "run", dry_run=True, **keys)


def test_the_default_grid_and_the_cells_that_are_not_applicable(tmp_path):
    results = planned(tmp_path)
    architectures = set(capsx.available("architecture")) - {"backbone", "cnn"}
    explainers, metrics = capsx.available("explainer"), capsx.available("metric")
    architectures -= {"signal", "volume"}
    assert len(results.cells) == len(architectures) * len(explainers) * len(metrics)
    assert not (tmp_path / "run").exists()
    assert results.manifest.settings["images per cell"] == 20
    own_routers = {"em": "em", "efficient": "attention"}
    need_a_grid = {"caps-cam", "grad-cam", "grad-cam++", "routing-map", "score-cam", "type-map"}
    assert {(s.dataset, s.model, s.router) for s in results.manifest.subjects} == {
        ("digits", name, own_routers.get(name, "dynamic")) for name in architectures
    }
    for cell in results.cells:
        no_masks = cell.metric.label == "localisation"
        no_decoder = (cell.subject.model, cell.explainer.label) == ("em", "squash-ranking")
        costly = cell.explainer.costly and cell.metric.costly
        no_grid = cell.subject.model == "efficient" and cell.explainer.label in need_a_grid
        assert cell.status == ("n/a" if no_masks or no_decoder or no_grid or costly else "pending")


def test_sweeps_routers_seeds_and_controls(tmp_path):
    (tmp_path / "grid.toml").write_text(
        '\ufeffarchitectures = ["dr", "em"]\r\nseeds = [0, 1]\r\nmetrics = "density"\r\nlimit = 9\r\n'
        'explainers = [{ name = "caps-cam", top_z = [2, 4], align = "stretch" }]\r\n'
    )
    manifest = planned(tmp_path, tmp_path / "grid.toml", routers="all", limit=3).manifest
    assert [entry.label for entry in manifest.explainers] == [
        *("caps-cam:align=stretch,top_z=2", "caps-cam:align=stretch,top_z=4"),
        *("centre", "constant", "ink", "random", "borrowed"),
    ]
    assert (
        len({subject.model for subject in manifest.subjects})
        == 2 * len(capsx.available("router")) * 2
    )
    assert manifest.settings["images per cell"] == 3


def test_a_ready_model_means_no_training_unless_architectures_are_named(checkpoint, tmp_path):
    def names(**keys):
        return [subject.model for subject in planned(tmp_path, **keys).manifest.subjects]

    assert names(models=[checkpoint, checkpoint]) == ["small", "small (2)"]
    assert names(models=[checkpoint], architectures=["em"]) == ["small", "em"]


def test_paths_are_beside_the_grid_file(checkpoint, tmp_path):
    (tmp_path / "beside.safetensors").write_bytes(checkpoint.read_bytes())
    (tmp_path / "grid.toml").write_text('models = ["beside.safetensors"]')
    assert planned(tmp_path, tmp_path / "grid.toml").manifest.subjects[0].model == "beside"


def test_a_dry_run_needs_no_data(tmp_path):
    with pytest.warns(capsx.CapsxWarning, match="svhn is not in") as caught:
        assert planned(tmp_path, datasets=["svhn"], data_root=tmp_path).cells
    assert "download failed" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('explainer = ["lime"]', "Did you mean 'explainers'"),
        ('explainers = ["lme"]', "Did you mean 'lime'"),
        ('explainers = [{ name = "caps-cam", topz = [2] }]', "Did you mean 'top_z'"),
        ("explainers = [{ top_z = 2 }]", "needs a name"),
        ('architectures = ["dr", "dr-con"]', "Did you mean 'dr-conv'"),
        ('routers = ["dynamik"]', "Did you mean 'dynamic'"),
        ('datasets = ["digits", "mnsit"]', "Did you mean 'mnist'"),
        ('preset = "papr"', "Did you mean 'paper'"),
        ("[train]\nepoch = 3", "Did you mean 'epochs'"),
        ('[train]\nrecipe = "rankin"', "Did you mean 'ranking'"),
        ('limit = "many"', "limit must be"),
        ("seeds = [0.5]", "A seed must be"),
        ("metrics = []", "empty"),
        ("protocols = [1]", "Unknown protocol"),
        ("", "is empty"),
        ("limit = = 3", "line 1"),
    ],
)
def test_mistakes_are_refused_before_any_work(refused, tmp_path, text, message):
    (tmp_path / "grid.toml").write_text(text)
    assert message in refused("benchmark", tmp_path / "grid.toml", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore:The accuracy")
def test_seeds_give_intervals_and_the_report_can_be_rebuilt(cli, tmp_path):
    options = ("--architecture", TINY, "--seeds", "0,1", "--epochs", 1, "--limit", 8)
    cells = ("--explainer", "vote-map", "--explainer", "grad-cam", "--metric", "deletion")
    assert cli("benchmark", *options, *cells, "--out", tmp_path).status == 0
    first, second = (100 * float(row["accuracy"]) for row in read_csv(tmp_path / "models.csv"))
    middle, reach = (first + second) / 2, 12.706 * abs(first - second) / 2
    assert f"{middle:.1f} [" in (tmp_path / "tables.md").read_text()
    ((_, accuracy, _),) = capsx.write_report(tmp_path).across_seeds()
    assert 100 * accuracy.high == pytest.approx(middle + reach, rel=1e-4)

    before = (tmp_path / "results.csv").read_text()
    (tmp_path / "report.html").unlink()
    assert "minus grad-cam" in cli("report", tmp_path, "--versus", "grad-cam").out
    assert "minus grad-cam" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "results.csv").read_text() == before
    results = read_csv(tmp_path / "results.csv")
    means = {(row["model"], row["explainer"]): float(row["mean"]) for row in results}
    compared = read_csv(tmp_path / "versus.csv")
    assert len(compared) == len(results) - 2
    for row in compared:
        gap = means[row["model"], row["explainer"]] - means[row["model"], "grad-cam"]
        assert float(row["difference"]) == pytest.approx(gap, abs=1e-5)
        low, high = float(row["difference_low"]), float(row["difference_high"])
        assert row["verdict"] == ("better" if high < 0 else "worse" if low > 0 else "no different")
    capsx.write_report(tmp_path)
    assert not (tmp_path / "versus.csv").exists()
    assert "Did you mean 'grad-cam'" in cli("report", tmp_path, "--versus", "gradcam").err
    assert "not a run folder" in cli("report", tmp_path / "models").err
    dry_run = cli("benchmark", *options, *cells, "--dry-run", "--out", tmp_path)
    assert "done" in dry_run.out.splitlines()[2]


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_a_cell_with_no_correct_image_says_so(model, digits, tmp_path):
    wrong = capsx.core.ArrayDataset(
        digits.images[:9], (model(digits.images[:9]).argmax(1) + 1) % 10, digits.classes
    )
    results = capsx.benchmark(
        out=tmp_path, models=[model], datasets=[wrong], explainers=[], metrics=["density"]
    )
    assert {(row["status"], row["reason"]) for row in results.rows} == {
        ("n/a", "the model classifies no image correctly")
    }


def test_training_tables_narrow_by_data_set_and_architecture(tmp_path):
    (tmp_path / "grid.toml").write_text(
        'datasets = ["digits", "planted"]\narchitectures = ["dr", "em:types=2"]\n'
        "[train]\nepochs = 1\nlr = 0.5\n[train.planted]\nepochs = 2\n[train.em]\nepochs = 3\n"
        "[train.planted.em]\nepochs = 4\n[train.mstar]\nepochs = 9\n"
    )

    def recipes(**keys):
        subjects = plan_experiments(make_grid(tmp_path / "grid.toml", keys), dry_run=True)
        return [(item.training.recipe.epochs, item.training.recipe.lr) for item in subjects]

    assert recipes() == [(1, 0.5), (3, 0.5), (2, 0.5), (4, 0.5)]
    assert recipes(train={"epochs": 7}) == [(7, 0.5)] * 4
    assert recipes(train={"em": {"lr": 0.1}}) == [(1, 0.5), (3, 0.1), (2, 0.5), (4, 0.1)]


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        ({"mnsit": {"epochs": 1}}, "mnsit.*mnist"),
        ({"mstar": {"em": {"epoch": 1}}}, "epoch.*epochs"),
        ({"em": {"mstar": {"epochs": 1}}}, "train.DATASET.ARCHITECTURE"),
    ],
)
def test_a_mistake_in_an_inner_training_table_is_refused(tmp_path, train, cause):
    with pytest.raises(capsx.CapsxError, match=cause):
        planned(tmp_path, train=train)


def test_an_architecture_that_needs_pretrained_weights_joins_only_by_name(tmp_path, caplog):
    class Pretrained(registry.load("architecture", "dr")):
        needs_pretrained_weights = True

    capsx.register("architecture", "pretrained", Pretrained)

    def names(**keys):
        manifest = planned(tmp_path, explainers=[], metrics=["density"], **keys).manifest
        return {subject.model for subject in manifest.subjects}

    bare = names()
    assert "pretrained" not in bare and "pretrained. Name an architecture" in caplog.text
    assert names(architectures=["all", "pretrained"]) == {*bare, "pretrained"}


@pytest.mark.parametrize(
    ("old", "new"),
    [("dr", "CapsNet (r=3)"), ("caps-cam:align=stretch,top_z=4", "z=4, wide"), ("a:b", "c")],
)
def test_a_display_name_may_hold_options_and_equals_signs(old, new):
    assert display_names([f"{old}={new}"]) == {old: new}


def test_display_names_add_to_the_files_and_unused_ones_are_warned_of(tmp_path):
    grid = {"architectures": ["dr"], "names": {"dr": "CapsNet", "lime": "Lime"}}
    with pytest.warns(capsx.CapsxWarning, match="has no 'lme'"):
        names = planned(tmp_path, grid, names={"lime": "LIME", "lme": "?"}).manifest.names
    assert names == {"dr": "CapsNet", "lime": "LIME", "lme": "?"}
