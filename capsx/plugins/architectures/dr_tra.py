"""`dr` with attention."""

from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from capsx.core import CapsxError, hold
from capsx.plugins.architectures.dr import DR
from capsx.toolkit import in_range, random_weights


class DRTra(DR):
    """`dr` with one transformer block before the primary capsules (the Caps-CAM paper).

    The paper gives no sizes. Ours has a token per feature position, learnt position embeddings,
    layer norm first, and a hidden layer twice as wide with `dr`'s rectifier. It also takes `dr`'s options.

    Paper: "Visual Explanations for Capsule Networks" (anonymous, under review).

    Args:
        heads: of attention.
        pool: keys and values are averaged over squares of this side; 1 is full attention.

    Raises:
        CapsxError: as for `dr`, or `heads` does not divide `channels`.
    """

    presets = {
        "compact": {**DR.presets["compact"], "channels": 32, "heads": 2, "pool": 4},
        "paper": {**DR.presets["paper"], "heads": 8, "pool": 1},
    }
    standardises_input = True

    def __init__(self, *arguments: Any, heads: int = 2, pool: int = 4, **options: Any) -> None:
        super().__init__(*arguments, **options)
        in_range("heads", heads, 1)
        if self.channels % heads != 0:
            raise CapsxError(f"dr-tra: heads ({heads}) must divide channels ({self.channels}).")
        in_range("pool", pool, 1)
        self.features.append(
            _TransformerBlock(self.channels, self.feature_grid, heads, pool, self.rectifier())
        )
        self.floats_per_image += 14 * self.feature_floats


class _LayerNorm(nn.LayerNorm):
    """Layer norm whose scale a frozen trace holds."""

    def forward(self, tokens: Tensor) -> Tensor:
        if hold(tokens) is tokens:  # the trace is not frozen
            return super().forward(tokens)
        variance, mean = torch.var_mean(tokens, dim=-1, keepdim=True, correction=0)
        return (tokens - mean) * hold((variance + self.eps).rsqrt()) * self.weight + self.bias


class _TransformerBlock(nn.Module):
    def __init__(
        self, width: int, grid: tuple[int, int], heads: int, pool: int, rectifier: nn.Module
    ) -> None:
        super().__init__()
        self.heads, self.pool = heads, pool
        self.position_bias = random_weights(*grid, width, deviation=0.02)
        self.norm = _LayerNorm(width)
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            _LayerNorm(width), nn.Linear(width, 2 * width), rectifier, nn.Linear(2 * width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens = rearrange(features, "b c h w -> b h w c").contiguous() + self.position_bias
        tokens = tokens + self.attend(self.norm(tokens))
        return rearrange(tokens + self.mlp(tokens), "b h w c -> b c h w")

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return rearrange(tokens, "b h w (heads d) -> b heads (h w) d", heads=self.heads)

    def attend(self, tokens: Tensor) -> Tensor:
        pooled = F.avg_pool2d(rearrange(tokens, "b h w c -> b c h w"), self.pool, ceil_mode=True)
        context = rearrange(pooled, "b c h w -> b h w c")
        # Holding the queries and keys holds the attention weights.
        query = self._split_heads(hold(self.query(tokens)))
        key = self._split_heads(hold(self.key(context)))
        value = self._split_heads(self.value(context))
        mixed = F.scaled_dot_product_attention(query, key, value)
        return self.merge(rearrange(mixed, "b heads (h w) d -> b h w (heads d)", h=tokens.shape[1]))
