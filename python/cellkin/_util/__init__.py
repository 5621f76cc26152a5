"""Validation, formatting, arrays, paths, executors and progress, shared by every layer."""
