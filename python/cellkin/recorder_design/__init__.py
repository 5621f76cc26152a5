"""Parameter sweeps over simulation and reconstruction."""
