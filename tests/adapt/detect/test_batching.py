import pytest
import torch
from support.foreign_batches import IMAGES, MIXES, NOISES, Recurrent, Routed, make
from support.helpers import close

import capsx
from capsx.adapt.detect.habits.batching import detect_batching
from capsx.adapt.findings import Finding

ABOUT_BATCHES = {
    Finding.BATCH_DEPENDENCE,
    Finding.UNREPEATABLE,
    Finding.FIXED_BATCH,
    Finding.LOST_BATCH_AXIS,
}


def wrap(network):
    model = capsx.wrap(network, IMAGES, verbose=False)
    return model, model.findings & ABOUT_BATCHES


@pytest.mark.parametrize("mix", MIXES)
def test_an_image_is_scored_alone_if_any_row_depends_on_another(mix):
    network = make(Routed, mix=MIXES[mix])
    model, findings = wrap(network)
    assert findings == {Finding.BATCH_DEPENDENCE}
    close(model(IMAGES), torch.cat([network(image[None]) for image in IMAGES]).norm(dim=-1))


def test_a_recurrence_over_the_batch_is_found():
    network = make(Recurrent)
    model, findings = wrap(network)
    assert findings == {Finding.BATCH_DEPENDENCE}
    close(model(IMAGES), torch.cat([network(image[None]) for image in IMAGES]).softmax(1))


def test_scores_that_depend_on_the_place_in_the_batch_are_found():
    network = make(Routed, mix=lambda logits: logits * torch.arange(len(logits))[:, None, None])
    assert wrap(network)[1] == {Finding.BATCH_DEPENDENCE}


@pytest.mark.parametrize("noise", NOISES)
def test_randomness_neither_hides_batch_dependence_nor_passes_for_it(noise):
    assert wrap(make(Routed, NOISES[noise]))[1] == {Finding.UNREPEATABLE}
    _, findings = wrap(make(Routed, NOISES[noise], MIXES["earlier rows"]))
    assert findings == {Finding.UNREPEATABLE, Finding.BATCH_DEPENDENCE}


def test_random_routing_logits_do_not_hide_a_mean_over_the_batch():
    network = make(Routed, mix=lambda logits: logits.mean(0) + torch.randn(logits.shape))
    assert wrap(network)[1] == {Finding.UNREPEATABLE, Finding.BATCH_DEPENDENCE}


def test_a_sound_model_costs_eleven_images():
    model, findings = wrap(make(Routed))
    sizes = []
    model.module.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    detect_batching(model, IMAGES)
    assert not findings and sum(sizes) == 11
