"""Automatic gates that remove unstable flow, debris, doublets and dead cells."""
