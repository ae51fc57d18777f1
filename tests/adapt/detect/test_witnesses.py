from itertools import cycle

import pytest
from support.foreign import IMAGES
from support.foreign_witnesses import COUPLINGS, GAINS, VOTES, make
from support.helpers import close

import capsx
from capsx.adapt.findings import Finding

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def read(name, *arguments, findings=(), **hints):
    """Check the layer and the findings, and return the summary's line."""
    network = make(name, *arguments)
    model = capsx.wrap(network, IMAGES, verbose=False, **hints)
    network(IMAGES)
    close(model.trace(IMAGES).layers["primary"], network.seen)
    assert model.findings & {Finding.SCRAMBLED, Finding.SQUASH_AXIS} == set(findings)
    return model.found["primary capsules"]


@pytest.mark.parametrize(
    ("gain", "votes", "couplings"),
    [
        *zip(GAINS, cycle(VOTES), cycle(COUPLINGS)),
        *zip(cycle(["none"]), VOTES, cycle(COUPLINGS)),
        *zip(cycle(["layer norm", "squash"]), VOTES, cycle(COUPLINGS)),
    ],
)
def test_a_gain_and_votes_agree_in_any_spelling(gain, votes, couplings):
    assert ("alone" in read("Spelt", gain, votes, couplings)) == (gain == "none")


@pytest.mark.parametrize(
    "name",
    [
        "MadeByEinsum",
        "MadeByConv1d",
        "FilledIn",
        "WholeMaps",
        "SummedAtOnce",
        "NormedUnderADenseHead",
    ],
)
def test_capsules_that_both_witnesses_show_need_no_remark(name):
    assert ";" not in read(name)


@pytest.mark.parametrize("name", ["TwoGridsJoined", "TwoHeads"])
def test_the_first_of_several_grids_is_offered_and_named_as_such(name):
    assert "first of several branches" in read(name)


@pytest.mark.parametrize(
    "name", ["SquashedOverTypes", "SquashedOverColumns", "SquashedOverAllChannels"]
)
def test_a_squash_that_the_votes_contradict_is_reported_and_not_followed(name):
    read(name, findings=[Finding.SQUASH_AXIS])


@pytest.mark.parametrize("name", ["ScrambledAfterSquash", "ScrambledAfterNorm"])
def test_capsules_that_are_scrambled_on_the_way_to_their_votes(name):
    assert "votes group the numbers otherwise" in read(name, findings=[Finding.SCRAMBLED])


@pytest.mark.parametrize("name", ["TrunkNorm", "SelfRouted", "GroupedSelfRouting"])
def test_votes_show_capsules_that_have_no_gain_of_their_own(name):
    assert "votes alone" in read(name)


@pytest.mark.parametrize(
    ("votes", "couplings"), [("shared linear", "sigmoid"), ("conv1d", "by hand")]
)
def test_shared_votes_are_not_taken_for_the_primary_capsules(votes, couplings):
    read("OneType", votes, couplings)


def test_a_norm_of_whole_maps_does_not_cost_the_grid():
    assert "votes alone" in read("MapsNormed", "none")


@pytest.mark.parametrize("name", ["SummedAtOnce", "TrunkNormSummedAtOnce"])
def test_types_and_dimensions_that_nothing_tells_apart_are_asked_about(name):
    model = capsx.wrap(make(name, "none"), IMAGES, verbose=False)
    assert "were not found" in model.found["primary capsules"]
    read("SummedAtOnce", "none", layer="primary", layout="b (k z) h w: z=4")


@pytest.mark.parametrize("gain", ["none", "squash", "layer norm"])
@pytest.mark.parametrize("name", ["VotesByConv3d", "VotesInWindows", "Matrices"])
def test_votes_of_windows_and_of_matrices(name, gain):
    assert ("alone" in read(name, gain)) == (gain == "none")


def test_routed_primary_capsules_are_those_of_the_last_round():
    assert "routed from an earlier layer" in read("RoutedFromOneChild")


@pytest.mark.parametrize("gain", ["squash", "layer norm"])
def test_a_gain_stands_alone_where_the_votes_show_no_pose(gain):
    assert "alone" in read("WeighedByDimension", gain)


def test_a_squash_over_two_axes_confirms_a_matrix():
    assert "alone" not in read("MatricesSquashedWhole", "none")


@pytest.mark.parametrize("gain", ["none", "squash", "layer norm"])
def test_scrambled_capsules_are_reported_whatever_their_gain(gain):
    read("ScrambledAtOnce", gain, findings=[Finding.SCRAMBLED])
