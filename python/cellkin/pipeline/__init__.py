"""Runs from input files to an output directory, with streaming and checkpoints."""
