"""Simulation of lineage-recording experiments with known true trees. See docs/simulating.md."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, to keep start-up fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
