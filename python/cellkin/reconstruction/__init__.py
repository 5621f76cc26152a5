"""Lineage tree reconstruction: the method registry, the methods, and the scheduling of chunks."""
