"""Results as matplotlib figures, which save to editable SVG and PDF."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when first used, so that start-up stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
