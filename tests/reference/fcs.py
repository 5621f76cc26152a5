"""An FCS writer, independent of the decoder under test."""

import numpy as np

HEADER_SIZE = 58
MAX_HEADER_OFFSET = 99_999_999


def encode_text(keywords, delimiter="|"):
    """Encode a TEXT segment. A keyword whose value is None is omitted."""
    items = [str(item) for pair in keywords.items() if pair[1] is not None for item in pair]
    return (
        delimiter + "".join(item.replace(delimiter, 2 * delimiter) + delimiter for item in items)
    ).encode()


def encode_data_set(
    keywords,
    data,
    *,
    version="3.1",
    delimiter="|",
    padding=500,
    header_shift=(0, 0),
    text_shift=(0, 0),
    supplement=None,
    has_next=False,
):
    """Encode HEADER, TEXT, `padding` spaces, DATA, and the supplemental TEXT of the keywords `supplement`.

    The shifts are added to the first and last DATA offset. A shift of None omits the offsets.
    """
    supplemental_text = encode_text(supplement, delimiter) if supplement else b""

    def encode_primary_text(data_start):
        data_stop = data_start + len(data)
        stop = data_stop + len(supplemental_text)
        offsets = {"$NEXTDATA": stop if has_next else 0}
        if text_shift is not None:
            offsets |= {"$BEGINDATA": data_start + text_shift[0], "$ENDDATA": data_stop - 1 + text_shift[1]}
        if supplement:
            offsets |= {"$BEGINSTEXT": data_stop, "$ENDSTEXT": stop - 1}
        return encode_text({name: f"{offset:012}" for name, offset in offsets.items()} | keywords, delimiter)

    text_size = len(encode_primary_text(0))
    data_start = HEADER_SIZE + text_size + padding
    data_offsets = (0, 0)
    if header_shift is not None and data_start + len(data) <= MAX_HEADER_OFFSET:
        data_offsets = (data_start + header_shift[0], data_start + len(data) - 1 + header_shift[1])
    offsets = (HEADER_SIZE, HEADER_SIZE + text_size - 1, *data_offsets, 0, 0)
    header = f"FCS{version}    " + "".join(f"{offset:8}" for offset in offsets)
    return header.encode() + encode_primary_text(data_start) + b" " * padding + data + supplemental_text


def encode_events(channels, *, integer_bits=None, byte_order="little"):
    """Return the keywords and the DATA segment of `channels`, a mapping from detector name to values."""
    events = np.column_stack(list(channels.values()))
    is_little_endian = byte_order == "little"
    if integer_bits:
        data = b"".join(int(value).to_bytes(integer_bits // 8, byte_order) for value in events.ravel())
    else:
        data = events.astype("<f4" if is_little_endian else ">f4").tobytes()
    keywords = {
        "$PAR": len(channels),
        "$TOT": len(events),
        "$MODE": "L",
        "$DATATYPE": "I" if integer_bits else "F",
        "$BYTEORD": "1,2,3,4" if is_little_endian else "4,3,2,1",
    }
    for number, detector in enumerate(channels, 1):
        keywords |= {
            f"$P{number}N": detector,
            f"$P{number}B": integer_bits or 32,
            f"$P{number}R": 262144,
            f"$P{number}E": "0,0",
        }
    return keywords, data


def write_fcs(path, channels, *, integer_bits=None, byte_order="little", end_offset_error=0, **keywords):
    """Write `channels`, a mapping from detector name to values, as 32-bit floats or as integers.

    `end_offset_error` is added to the end offset of the DATA segment. `keywords` omit the "$" prefix.
    """
    defaults, data = encode_events(channels, integer_bits=integer_bits, byte_order=byte_order)
    overrides = {f"${name}": value for name, value in keywords.items()}
    shift = (0, end_offset_error)
    path.write_bytes(encode_data_set(defaults | overrides, data, header_shift=shift, text_shift=shift))
    return path
