"""The interactive tree explorer: one self-contained HTML page. Its scripts are in `static`."""
