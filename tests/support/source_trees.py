"""A user's folders of source files, each with a factory whose logits are known."""

NETWORK = """
import torch
from torch import nn
{imports}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(1, 2, 12), nn.Linear(2, 3)

    def forward(self, x):
        {late_import}
        return {scale}(self.head(self.conv(x).flatten(1)))

def make():
    return Net()
"""


def network(imports, scale="scale", late_import=""):
    return NETWORK.format(imports=imports, scale=scale, late_import=late_import)


def helper(factor):
    return f"def scale(x):\n    return x * {factor}\n"


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def true_scores(model, images, factor):
    logits = model.module.head(model.module.conv(images).flatten(1))
    return (logits * factor).softmax(1)
