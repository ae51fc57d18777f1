"""Print the processor seconds of one plain pass, the unit in which whole commands are measured.

A plain pass takes one image of 224 pixels through timm's ResNet-18, in float32 and torch's default
layout, in eval mode and under `no_grad`. The batch size is the quickest of those tried, since a
slow unit would flatter the commands.
"""

import statistics
import time

import timm
import torch

BATCH_SIZES = (1, 4, 16)
IMAGES_A_TURN, TURNS = 16, 3


@torch.no_grad()
def plain_pass_seconds() -> float:
    network, images = timm.create_model("resnet18").eval(), torch.rand(IMAGES_A_TURN, 3, 224, 224)

    def seconds_an_image(batch_size: int) -> float:
        started = time.process_time()
        for batch in images.split(batch_size):
            network(batch)
        return (time.process_time() - started) / len(images)

    turns = [[seconds_an_image(size) for size in BATCH_SIZES] for _ in range(TURNS + 1)]
    return min(map(statistics.median, zip(*turns[1:], strict=True)))  # the first warms up


if __name__ == "__main__":
    print(plain_pass_seconds())
