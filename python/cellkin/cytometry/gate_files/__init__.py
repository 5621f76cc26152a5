"""Readers of Gating-ML 2.0 files and FlowJo 10 workspaces."""
