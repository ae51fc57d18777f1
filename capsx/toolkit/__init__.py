"""The public parts that plugins are built from. Built-ins use only these and `capsx.core`."""

from capsx.core.architecture import margin_loss
from capsx.core.batch import pick
from capsx.core.errors import describe, unknown_name
from capsx.core.holding import freezing, hold
from capsx.core.metric import pixel_ranks
from capsx.core.options import in_range
from capsx.core.seeds import derive_seed
from capsx.data.arrays import read_npz
from capsx.data.folders import class_files, split_folders
from capsx.data.image_dataset import ImageFiles
from capsx.data.images import images_under, read_image
from capsx.data.inputs import class_index
from capsx.data.phoenix import is_phoenix, read_header
from capsx.data.sampling import stratified_order
from capsx.kernels.toom_cook import PrimaryConvolution
from capsx.runtime.modes import full_precision
from capsx.toolkit.cam import ClassActivationMap, fuse, weigh_by_score
from capsx.toolkit.capsules import squash, strongest_rival
from capsx.toolkit.captum_adapter import CaptumExplainer
from capsx.toolkit.convolutions import last_convolutions
from capsx.toolkit.datasets import source_dataset
from capsx.toolkit.layers import dense_decoder, grid_after, quickest_layout, random_weights
from capsx.toolkit.maps import blur, checked_sigma, heatmap, is_constant, min_max, upsample
from capsx.toolkit.matrix_layers import POSE, ClassCapsules, ConvCapsules, matrix_votes
from capsx.toolkit.superpixels import superpixels
from capsx.toolkit.votes import DenseVotes, LinearVotes, linear_votes

__all__ = [
    "POSE",
    "CaptumExplainer",
    "ClassActivationMap",
    "ClassCapsules",
    "ConvCapsules",
    "DenseVotes",
    "ImageFiles",
    "LinearVotes",
    "PrimaryConvolution",
    "blur",
    "checked_sigma",
    "class_files",
    "class_index",
    "dense_decoder",
    "derive_seed",
    "describe",
    "freezing",
    "full_precision",
    "fuse",
    "grid_after",
    "heatmap",
    "hold",
    "images_under",
    "in_range",
    "is_constant",
    "is_phoenix",
    "last_convolutions",
    "linear_votes",
    "margin_loss",
    "matrix_votes",
    "min_max",
    "pick",
    "pixel_ranks",
    "quickest_layout",
    "random_weights",
    "read_header",
    "read_image",
    "read_npz",
    "source_dataset",
    "split_folders",
    "squash",
    "stratified_order",
    "strongest_rival",
    "superpixels",
    "unknown_name",
    "upsample",
    "weigh_by_score",
]
