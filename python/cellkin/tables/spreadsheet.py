"""CSV that is safe to open in a spreadsheet: text that looks like a formula gets a leading apostrophe."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellkin._util.names import NameArray, as_name_array

_FORMULA_PREFIX = r"('*[=+\-@\t\r])"


def escape_formulas(texts: NameArray) -> NameArray:
    """Escape text that a spreadsheet would evaluate. Negative numbers are harmless, and stay unchanged."""
    escaped = pc.replace_substring_regex(texts, f"^{_FORMULA_PREFIX}", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, r"^-[0-9.]*$"), texts, escaped)


def unescape_formulas(texts: NameArray) -> NameArray:
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.replace_substring_regex(texts, f"^'{_FORMULA_PREFIX}", r"\1", max_replacements=1)


def encode_csv(frame: pd.DataFrame, *, header: bool = True) -> bytes:
    """Encode the columns as UTF-8 CSV, with minimal quoting and floats that round-trip exactly."""
    lines = [",".join(_quote_fields(as_name_array(frame.columns)).to_pylist()).encode()] if header else []
    if len(frame):
        columns = [_format_column(values) for _, values in frame.items()]
        rows = pc.binary_join_element_wise(*columns, _as_scalar(","), null_handling="replace")
        body = pc.binary_join(pa.LargeListArray.from_arrays([0, len(rows)], rows), _as_scalar("\n"))
        lines.append(body[0].as_buffer())
    return b"\n".join([*lines, b""])


def _format_column(values: pd.Series[Any]) -> NameArray:
    if values.dtype.kind in "iufb":
        texts = as_name_array(pa.array(values, from_pandas=True))
        # Integral floats keep their decimal point, so that a column's type does not depend on its values.
        return (
            pc.replace_substring_regex(texts, r"^(-?[0-9]+)$", r"\1.0") if values.dtype.kind == "f" else texts
        )
    encoded = as_name_array(pa.array(values.astype("string[pyarrow]"))).dictionary_encode()
    return _quote_fields(encoded.dictionary).take(encoded.indices)


def _quote_fields(texts: NameArray) -> NameArray:
    texts = escape_formulas(texts)
    quote = _as_scalar('"')
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, _as_scalar(""))
    return pc.if_else(pc.match_substring_regex(texts, r'[,;"\t\r\n]'), quoted, texts)


def _as_scalar(text: str) -> object:
    return pa.scalar(text, pa.large_string())
