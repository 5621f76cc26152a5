"""Reconstruct and analyze cell lineage trees from one endpoint measurement."""

import lazy_loader

from cellkin._pickle_migration import install_import_hook as _install_import_hook

_install_import_hook()

# The public names are listed in __init__.pyi. Each is imported on first use, to keep start-up fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
