"""Distances between trees, and the comparison of two sets of trees."""
