"""Where in the image each cell of the primary capsules' grid looks."""

from capsx.adapt.record.graph import Graph
from capsx.adapt.run.wrapped import Wrapped
from capsx.toolkit.cells.measuring import cell_places


def detect_centres(model: Wrapped, graph: Graph) -> None:
    """Say whether the cells can be placed, and give their centres if they are an upright grid."""
    model.lacks["receptive-fields"] = "its cells could not be followed to places on the image"
    if model.num_axes == 2 and model.layout and model.layout.has_grid:
        (places,) = cell_places(model, ["primary"])
        if places:
            model.provides.add("receptive-fields")
            lattice = None if places.varies else places.centred
            if lattice and lattice.is_in_order and (centres := lattice.centres()):
                model.centres["primary"] = centres
