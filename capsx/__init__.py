"""Explain capsule networks, and measure how far each explanation can be trusted."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi and imported on first use, so torch loads late.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
