"""Tiny capsule networks with habits drawn at random, which know what `wrap` should find in them.

`habits` draws a network's habits from a seed, `network` builds it, and `checks` judges `wrap`.
"""
