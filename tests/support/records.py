"""Writes and reads TFRecord files with no help from tfrd, so that tests have an independent source of data."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np


def _crc_table():
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ ((table & 1) * np.uint32(0x82F63B78))
    return table


_TABLE = _crc_table()
_TABLE_LIST = _TABLE.tolist()


def _mask(crc):
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE_LIST[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return _mask(crc ^ 0xFFFFFFFF)


def _masked_crcs(payloads):
    """The CRCs of payloads of one length, a column of bytes at a time where that is faster."""
    if len(payloads) < 64:
        return [masked_crc(payload) for payload in payloads]
    crcs = np.full(len(payloads), 0xFFFFFFFF, np.uint32)
    for column in np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1).T:
        crcs = _TABLE[crcs.astype(np.uint8) ^ column] ^ (crcs >> 8)
    return _mask((~crcs).astype(np.int64)).tolist()


def frames(payloads):
    """Each payload with its framing."""
    payloads, by_length = list(payloads), {}
    for i, payload in enumerate(payloads):
        by_length.setdefault(len(payload), []).append(i)
    for length, places in by_length.items():
        header = struct.pack("<QI", length, masked_crc(struct.pack("<Q", length)))
        for i, crc in zip(places, _masked_crcs([payloads[i] for i in places]), strict=True):
            payloads[i] = header + payloads[i] + struct.pack("<I", crc)
    return payloads


def varint(value):
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    """A Feature from a value or a list of them. None has no kind, and an empty list is an empty int64 list."""
    if values is None:
        return b""
    values = list(values) if isinstance(values, list | tuple | range) else [values]
    if values and isinstance(values[0], bytes | str):
        return field(1, b"".join(field(1, v.encode() if isinstance(v, str) else v) for v in values))
    if values and isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(varint(int(v)) for v in values)) if values else b"")


def _entries(encoded):
    return b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in encoded)


def example(features, lists=None):
    """An Example from {key: values}, or a SequenceExample when there are {key: [values of each step]} too."""
    out = field(1, _entries((key, feature(values)) for key, values in features.items()))
    if lists is not None:
        steps = ((key, b"".join(field(1, feature(step)) for step in value)) for key, value in lists.items())
        out += field(2, _entries(steps))
    return out


def write(path, rows, compression=None):
    """Writes rows (dicts, or payloads) as one shard, and returns its path as a string."""
    data = b"".join(frames(example(row) if isinstance(row, dict) else row for row in rows))
    compress = {None: bytes, "gzip": lambda d: gzip.compress(d, 1, mtime=0), "zlib": lambda d: zlib.compress(d, 1)}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(compress[compression](data))
    return str(path)


def write_shards(folder, rows, shards=4, compression=None):
    """Writes consecutive runs of rows as a set of shards, and returns the folder as a string."""
    rows = list(rows)
    for s in range(shards):
        part = rows[s * len(rows) // shards : (s + 1) * len(rows) // shards]
        write(Path(folder) / f"train-{s:05d}-of-{shards:05d}", part, compression)
    return str(folder)


def payloads(data):
    """The payloads of an uncompressed shard's bytes, with their CRCs checked."""
    found, at = [], 0
    while at < len(data):
        length = int.from_bytes(data[at : at + 8], "little")
        found.append(data[at + 12 : at + 12 + length])
        at += length + 16
    assert b"".join(frames(found)) == data
    return found
