"""Rates of switching between cell states, from lineage trees and one endpoint measurement per cell."""

from cellkin.switching.inference import infer
from cellkin.switching.result import Switching
from cellkin.switching.simulation import simulate

__all__ = ["Switching", "infer", "simulate"]
