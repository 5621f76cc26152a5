"""`alleles.csv` and `cassettes.csv`, which say what the states and sites in a run's other files stand for."""

from collections.abc import Iterable

import pandas as pd

from cellkin.io.run_directory import RunDirectory
from cellkin.recording import Characters, Recording
from cellkin.tables.spreadsheet import encode_csv


def write_site_tables(chunks: Iterable[Recording], run: RunDirectory) -> None:
    """Stage each of the two tables that has rows for the `chunks` of a recording."""
    tables = [(chunk.alleles, chunk.cassettes) for chunk in chunks if isinstance(chunk, Characters)]
    for name, parts in zip(("alleles.csv", "cassettes.csv"), zip(*tables, strict=True), strict=False):
        if len(table := pd.concat(parts).drop_duplicates()):
            run.write_file(name, encode_csv(table))
