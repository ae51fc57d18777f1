"""The checks in `make lint` fail when they should."""

import grimp
import pytest
from check_imports import find_cycle, private_imports


@pytest.mark.parametrize(
    ("source", "private"),
    [
        ("import torch\nfrom capsx.core import Batch\nfrom capsx.toolkit import blur", []),
        ("from capsx.plugins.metrics.filling import filled", []),
        ("from capsx.plugins.routers.em import EM", ["capsx.plugins.routers.em.EM"]),
        ("from capsx.core import origins", ["capsx.core.origins"]),
        ("def f():\n from capsx.core.seeds import check_seed", ["capsx.core.seeds.check_seed"]),
        ("from capsx import registry", ["capsx.registry"]),
        ("from ...api import explain", ["...api.explain"]),
        ("import capsx.runtime.modes", ["capsx.runtime.modes"]),
    ],
)
def test_a_built_in_may_import_public_names_and_siblings_only(source, private):
    assert list(private_imports(source, "capsx.plugins.metrics")) == private


def test_a_cycle_is_found():
    graph = grimp.ImportGraph()
    graph.add_import(importer="a", imported="b")
    graph.add_import(importer="b", imported="c")
    assert find_cycle(graph) == []
    graph.add_import(importer="c", imported="a")
    assert set(find_cycle(graph)) == {"a", "b", "c"}
