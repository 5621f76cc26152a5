"""Typed column access with row-level errors, and the file formats of tables."""
