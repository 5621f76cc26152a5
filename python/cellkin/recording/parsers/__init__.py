"""Parsers from a table to the layout and arrays of a recording."""
