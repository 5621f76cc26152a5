"""Estimators of the generation proportions in one sample.

These modules receive sorted intensities and control summaries. They read no files and do not import
`cellkin.cytometry`.
"""
