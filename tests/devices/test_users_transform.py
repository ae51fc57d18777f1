"""A user's transform runs on the CPU, wherever the model is."""

import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close
from torchvision import transforms

import capsx
from capsx.runtime.seeding import seeded


def test_a_model_on_the_device_gives_the_users_own_scores(simulated):
    steps = [transforms.CenterCrop(8), transforms.ToTensor(), transforms.Normalize(0.2, 0.4)]
    transform = transforms.Compose([*steps, lambda image: image.flip(0)])
    with seeded(0):
        network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
        image = Image.fromarray(torch.randint(256, (12, 20, 3), dtype=torch.uint8).numpy())
    expected = network(transform(image)[None]).softmax(1)
    model = capsx.wrap(network.to(simulated.device), image, transform=transform, verbose=False)
    assert model.device == simulated.device
    assert_close(capsx.predict(model, image).scores, expected)
