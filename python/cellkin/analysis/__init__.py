"""Analyses of lineage trees that integrate over the uncertainty of the trees."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, to keep start-up fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
