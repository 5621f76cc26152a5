"""Optimizers, intervals and probability models that do not depend on trees or recordings."""
