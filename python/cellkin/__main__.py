"""Entry point of ``python -m cellkin``."""

from cellkin.cli import main

main()
