"""A client that speaks the protocol by hand, to say things that the library never would."""

import socket
import struct


def pack(value):
    if isinstance(value, dict):
        return b"\xde" + struct.pack(">H", len(value)) + b"".join(pack(k) + pack(v) for k, v in value.items())
    if isinstance(value, list):
        return b"\xdc" + struct.pack(">H", len(value)) + b"".join(map(pack, value))
    if isinstance(value, int):
        return b"\xcf" + struct.pack(">Q", value)
    data = value.encode() if isinstance(value, str) else value
    return (b"\xdb" if isinstance(value, str) else b"\xc6") + struct.pack(">I", len(data)) + data


def frame(type, **fields):
    body = pack({"type": type, **fields})
    return struct.pack("<I", len(body)) + body


HELLO = frame("hello", version=1)


def connect(address):
    client = socket.socket(socket.AF_UNIX)
    client.connect(address)
    return client


def read_until(client, wanted):
    """What has come once `wanted` is in it, or the daemon has hung up."""
    received = b""
    while wanted is None or wanted not in received:
        try:
            more = client.recv(1 << 16)
        except ConnectionResetError:
            break
        if not more:
            break
        received += more
    return received
