"""Text files as UTF-8, whatever their compression and encoding."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from cellkin._util.paths import get_compression
from cellkin._util.text import detect_encoding
from cellkin.errors import InputError

_NON_ASCII_BYTES = bytes(range(128, 256))
_UTF8_BYTE_ORDER_MARK = codecs.BOM_UTF8


def read_utf8_blocks(file: Path, block_size: int) -> Iterator[bytes]:
    """Yield the content in blocks of about `block_size` bytes, without a byte-order mark.

    The file may be UTF-8, or one of Excel's exports: UTF-16 and Windows-1252.
    """
    compression = get_compression(file)
    if compression is None:
        # Each read allocates a whole block.
        block_size = min(block_size, file.stat().st_size + 1)
    with pa.input_stream(file, compression=compression) as stream:
        decoder = None
        is_first = True
        while block := stream.read(block_size):
            # ASCII is valid in UTF-8 and in Windows-1252, so it says nothing about the encoding.
            if decoder is None and not block.isascii():
                decoder = _create_decoder(
                    block if len(block) < block_size else block.rstrip(_NON_ASCII_BYTES)
                )
            if decoder is not None:
                block = decoder.decode(block).encode()
            if is_first:
                block = block.removeprefix(_UTF8_BYTE_ORDER_MARK)
                is_first = False
                if b"\0" in block[:4096]:
                    raise InputError(f"{file} is not a text file; save the table as CSV, Parquet or xlsx")
            yield block
        if decoder is not None:
            decoder.decode(b"", final=True)


def _create_decoder(sample: bytes) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(detect_encoding(sample))()
