"""The reproduction's grids, its committed results, and the page made from them."""

import re

import map_shapes
import page
import pytest
import run
import torch
from support.helpers import close, noise

import capsx

GRIDS = page.ROOT / "benchmarks"
#: For each folder of committed results, its changes to compact.toml.
CHANGES = {"compact": {}, **run.SIDE_GRIDS}


def names(rows):
    return {
        tuple(row[key] for key in ("dataset", "model", "explainer", "metric", "protocol"))
        for row in rows
    }


@pytest.fixture(autouse=True)
def no_data(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_the_paper_grid_passes_a_dry_run(cli, tmp_path):
    result = cli("benchmark", GRIDS / "paper.toml", "--dry-run", "--out", tmp_path / "run")
    assert result.status == 0 and f"{4 * 4 * 12 * 4 * 2:,} cells: 1,536 to do." in result.out


def test_the_papers_em_fits_in_memory_at_the_papers_batch_only(tmp_path):
    grid = {"architectures": ["em"], "preset": "paper", "image_size": 32, "metrics": ["density"]}
    assert capsx.benchmark(grid, tmp_path, dry_run=True, train={"recipe": "caps-cam"}).cells
    with pytest.raises(capsx.CapsxError, match="GB of memory"):
        capsx.benchmark(grid, tmp_path, dry_run=True, train={"batch_size": 64})


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
@pytest.mark.parametrize("name", CHANGES)
def test_the_committed_results_are_the_whole_grid(name, tmp_path):
    planned = capsx.benchmark(GRIDS / "compact.toml", tmp_path, dry_run=True, **CHANGES[name])
    rows = page.rows(f"{name}/results")
    # No claim of the paper is judged against borrowed maps, and they were not measured.
    cells = [cell for cell in planned.cells if not cell.explainer.borrows_from]
    assert names(rows) == names(cell.names for cell in cells)
    assert all(row["status"] == "ok" and int(row["n"]) >= 300 for row in rows)


def test_the_pages_tables_come_from_the_committed_results():
    text = page.PAGE.read_text(encoding="utf-8")
    ours = re.sub(r"(?<=\d) \([\d.]+\)(?= \|)", "", text)
    assert page.rewritten(text, published={}) == ours
    assert set(re.findall(r"<!-- table: (\S+)", text)) == set(page.TABLES)


def test_roughness_ignores_scale_and_rises_with_noise():
    ramp = torch.linspace(0, 1, 5).expand(1, 5, 5)
    close(map_shapes.roughness(3 * ramp), [0.25 / 2 / ramp.std()])
    assert map_shapes.roughness(noise(1, 5, 5)) > 2 * map_shapes.roughness(ramp)


def test_a_chip_is_cut_into_vehicle_shadow_and_ground():
    chip = torch.full((1, 1, 32, 32), 0.2)
    chip[..., 16:24, 8:24], chip[..., 2:12, 8:24], chip[..., 29:31, 1:3] = 0.9, 0.02, 1.0
    found = map_shapes.regions("mstar", chip)
    assert found["vehicle"][0, 20, 16] and found["shadow"][0, 6, 16] and found["ground"][0, 30, 2]
    assert torch.equal(sum(mask.int() for mask in found.values()), torch.ones(1, 32, 32).int())
