"""Conversion to and from TreeData, the extension of AnnData that pycea and Cassiopeia 3 use."""
