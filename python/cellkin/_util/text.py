"""The encoding of text from other programs."""

import logging


def detect_encoding(sample: bytes) -> str:
    """Detect UTF-16 by its byte-order mark, or else UTF-8, or else Windows-1252."""
    from bs4.dammit import UnicodeDammit

    # The library logs undecodable bytes, which the caller reports in its own message.
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)
    return UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
