"""The public parts that plugins are built from. Built-ins use only these and `capsx.core`.

Shapes are written with these letters: B images of C channels; K capsule types on an H × W grid,
with Z dimensions each; N routing problems, in each of which I children vote for J parents of D
dimensions. In the last layer, J is the number of classes. S are an input's spatial axes, and G a
grid's: one for a signal, two for an image and three for a volume.
"""

from typing import TYPE_CHECKING

import lazy_loader

from capsx.core.architecture import margin_loss
from capsx.core.batch import pick as pick_scores
from capsx.core.errors import describe as describe_error
from capsx.core.errors import unknown_name
from capsx.core.heatmaps import heatmap, is_constant, min_max
from capsx.core.holding import freezing, hold
from capsx.core.metric import pixel_ranks
from capsx.core.options import in_range
from capsx.core.preprocessing import unit_floats
from capsx.core.seeds import derive_seed
from capsx.data.arrays.reading import read_npz
from capsx.data.folders.reading import class_files as files_in_class_folders
from capsx.data.folders.reading import split_folders as folders_by_split
from capsx.data.formats.phoenix import is_phoenix as is_phoenix_file
from capsx.data.formats.phoenix import read_header as read_phoenix_header
from capsx.data.image_dataset import ImageFiles
from capsx.data.images import images_under as image_files_under
from capsx.data.images import read_image
from capsx.data.splits.sampling import stratified_order
from capsx.data.tensors import class_index
from capsx.data.views import underlying
from capsx.drawing.words import counted, cut_name, listed
from capsx.kernels.moments import centred_with_squares
from capsx.kernels.toom_cook import PrimaryConvolution
from capsx.runtime.modes import full_precision
from capsx.runtime.progress import tracked
from capsx.stats.accuracy import AccuracySummary, is_correct
from capsx.toolkit.cam import ClassActivationMap, fuse_dimensions, last_convolutions, weigh_by_score
from capsx.toolkit.capsules import exponential_squash, squash, strongest_rival
from capsx.toolkit.captum_adapter import CaptumExplainer
from capsx.toolkit.choosing import Choice, Chooser, explainer_named
from capsx.toolkit.class_masks import class_mask
from capsx.toolkit.datasets import open_dataset
from capsx.toolkit.feature_grids import FeatureGrid
from capsx.toolkit.layers import (
    dense_decoder,
    grid_after_convolutions,
    quickest_memory_layout,
    random_weights,
)
from capsx.toolkit.levels import checked_level, noise_like_inputs
from capsx.toolkit.maps import (
    along_axes,
    blur,
    checked_sigma,
    superpixels,
    upsample,
    upsample_as_measured,
)
from capsx.toolkit.matrix_layers import (
    MATRIX_POSE_DIM,
    MatrixClassCapsules,
    MatrixConvCapsules,
    matrix_votes,
)
from capsx.toolkit.peaks import Peaks, auto_choice, auto_peaks
from capsx.toolkit.routing_figures import RoutingFigures, RoutingTally
from capsx.toolkit.shifting import margins, margins_when_shifted, shift_test
from capsx.toolkit.stamps import Stamp, original_size, read_stamp
from capsx.toolkit.stand_ins import WithStandIns
from capsx.toolkit.trunk_traces import TrunkTrace, trunk_grids
from capsx.toolkit.trunks import Trunk
from capsx.toolkit.vote_sums import vote_sum_of
from capsx.toolkit.votes import DenseVotes, LinearVotes, linear_votes

if TYPE_CHECKING:
    from capsx.data.splits.duplicate_report import Duplicates, find_conflicts
    from capsx.drawing.figures import (
        PictureGrid,
        aspect_of,
        for_paper,
        new_figure,
        show_image,
        styled,
    )
    from capsx.drawing.fonts import drawn_names
    from capsx.drawing.page_figures import reduced, show_heatmap, thumbnail
    from capsx.drawing.pages import embedded, render_section
    from capsx.drawing.volumes.slices import peak_of, slice_picture
    from capsx.stats.classification import Classification, measure_classification, why_not_learnt
    from capsx.stats.intervals import Estimate, balanced_share, share_of
    from capsx.stats.means import simultaneous
    from capsx.stats.paired_shares import difference_of_shares, in_points
else:  # these need Matplotlib, SciPy or scikit-learn, which are slow to import
    __getattr__, _, _ = lazy_loader.attach(
        "capsx",
        submod_attrs={
            "drawing.figures": [
                "PictureGrid",
                "aspect_of",
                "for_paper",
                "new_figure",
                "show_image",
                "styled",
            ],
            "drawing.fonts": ["drawn_names"],
            "drawing.page_figures": ["reduced", "show_heatmap", "thumbnail"],
            "drawing.pages": ["embedded", "render_section"],
            "drawing.volumes.slices": ["peak_of", "slice_picture"],
            "stats.classification": ["Classification", "measure_classification", "why_not_learnt"],
            "stats.intervals": ["Estimate", "balanced_share", "share_of"],
            "stats.means": ["simultaneous"],
            "stats.paired_shares": ["difference_of_shares", "in_points"],
            "data.splits.duplicate_report": ["Duplicates", "find_conflicts"],
        },
    )

__all__ = [  # noqa: RUF022 (grouped by topic)
    # Explainers
    "ClassActivationMap",
    "fuse_dimensions",
    "weigh_by_score",
    "CaptumExplainer",
    "last_convolutions",
    "superpixels",
    "noise_like_inputs",
    "trunk_grids",
    "FeatureGrid",
    "TrunkTrace",
    "Chooser",
    "Choice",
    "WithStandIns",
    "explainer_named",
    "auto_choice",
    "auto_peaks",
    "Peaks",
    # Heatmaps
    "upsample",
    "upsample_as_measured",
    "min_max",
    "heatmap",
    "blur",
    "along_axes",
    "checked_sigma",
    "is_constant",
    "pixel_ranks",
    # Scores and classes
    "pick_scores",
    "strongest_rival",
    "class_mask",
    "margins",
    "margins_when_shifted",
    "shift_test",
    "class_index",
    # Routing
    "squash",
    "RoutingFigures",
    "RoutingTally",
    "exponential_squash",
    "DenseVotes",
    "LinearVotes",
    "linear_votes",
    "centred_with_squares",
    "hold",
    "freezing",
    "vote_sum_of",
    # Architectures
    "PrimaryConvolution",
    "Trunk",
    "dense_decoder",
    "margin_loss",
    "random_weights",
    "grid_after_convolutions",
    "quickest_memory_layout",
    "full_precision",
    "tracked",
    # Matrix capsules
    "MatrixConvCapsules",
    "MatrixClassCapsules",
    "matrix_votes",
    "MATRIX_POSE_DIM",
    # Data sets
    "ImageFiles",
    "open_dataset",
    "read_image",
    "read_npz",
    "image_files_under",
    "files_in_class_folders",
    "folders_by_split",
    "for_paper",
    "is_phoenix_file",
    "read_phoenix_header",
    "stratified_order",
    "derive_seed",
    # Statistics
    "Estimate",
    "share_of",
    "balanced_share",
    "difference_of_shares",
    "simultaneous",
    "is_correct",
    "AccuracySummary",
    "why_not_learnt",
    "Classification",
    "measure_classification",
    # Sections and their words
    "render_section",
    "embedded",
    "thumbnail",
    "counted",
    "listed",
    "cut_name",
    "in_points",
    # Figures
    "styled",
    "new_figure",
    "PictureGrid",
    "show_image",
    "show_heatmap",
    "reduced",
    "aspect_of",
    "slice_picture",
    "peak_of",
    "drawn_names",
    # Original images
    "underlying",
    "original_size",
    "unit_floats",
    "Stamp",
    "read_stamp",
    "Duplicates",
    "find_conflicts",
    # Options and errors
    "in_range",
    "checked_level",
    "unknown_name",
    "describe_error",
]
