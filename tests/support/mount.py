"""A FUSE mirror of a folder, as object-store mounts are: every file has the same time, inode numbers start from a
given one, and nothing can be renamed. Needs root."""

import contextlib
import ctypes
import errno
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest

needs_fuse = pytest.mark.skipif(os.getuid() != 0 or not os.access("/dev/fuse", os.W_OK), reason="needs root and FUSE")
libc = ctypes.CDLL(None, use_errno=True)
FORGET, INTERRUPT, BATCH_FORGET = 2, 36, 42


class Mirror:
    """Each method answers the request of its name. Nothing is cached in the kernel."""

    def __init__(self, folder, first_inode):
        self.paths, self.first_inode = [None, Path(folder)], first_inode
        self.requests = {1: self.lookup, 3: self.getattr, 5: self.readlink, 10: self.unlink, 14: self.open}
        self.requests |= {15: self.read, 17: self.statfs, 26: self.init, 27: self.open, 28: self.readdir}
        self.requests |= {35: self.create, 18: self.nothing, 25: self.nothing, 29: self.nothing}

    def attributes(self, node):
        status = self.paths[node].lstat()
        return struct.pack(
            "<6Q10I", self.first_inode + node, status.st_size, 0, 1, 1, 1, 0, 0, 0, status.st_mode, 1, 0, 0, 0, 4096, 0
        )

    def child(self, node, name):
        return self.paths[node] / name.rstrip(b"\0").decode()

    def init(self, node, body):
        return struct.pack("<IIIIHHII", 7, 26, 1 << 17, 0, 16, 12, 1 << 17, 1) + bytes(36)

    def lookup(self, node, body):
        path = self.child(node, body)
        kind = stat.S_IFMT(path.lstat().st_mode)
        if path not in self.paths or kind == stat.S_IFLNK:
            self.paths.append(path)
        found = len(self.paths) - 1 - self.paths[::-1].index(path)
        return struct.pack("<4Q2I", found, 0, 0, 0, 0, 0) + self.attributes(found)

    def getattr(self, node, body):
        return bytes(16) + self.attributes(node)

    def readlink(self, node, body):
        return os.readlink(self.paths[node]).encode()

    def unlink(self, node, body):
        self.child(node, body).unlink()
        return b""

    def create(self, node, body):
        self.child(node, body[16:]).touch()
        return self.lookup(node, body[16:]) + self.open(node, body)

    def open(self, node, body):
        return bytes(16)

    def read(self, node, body):
        offset, size = struct.unpack_from("<QI", body, 8)
        return self.paths[node].read_bytes()[offset : offset + size]

    def readdir(self, node, body):
        start = struct.unpack_from("<Q", body, 8)[0]
        names = sorted(name.encode() for name in os.listdir(self.paths[node]))[start : start + 1]
        return b"".join(
            struct.pack("<QQII", 1, start + 1, len(name), 0) + name + bytes(-len(name) % 8) for name in names
        )

    def statfs(self, node, body):
        return struct.pack("<5Q4I", 0, 0, 0, 0, 0, 4096, 255, 4096, 0) + bytes(24)

    def nothing(self, node, body):
        return b""

    def serve(self, device):
        while True:
            message = os.read(device, 1 << 21)
            _, kind, request, node = struct.unpack_from("<IIQQ", message)
            try:
                failure, body = (
                    (0, self.requests[kind](node, message[40:])) if kind in self.requests else (errno.ENOSYS, b"")
                )
            except OSError as error:
                failure, body = error.errno, b""
            if kind not in (FORGET, INTERRUPT, BATCH_FORGET):
                os.write(device, struct.pack("<IiQ", 16 + len(body), -failure, request) + body)


@contextlib.contextmanager
def mounted(folder, place, first_inode=0):
    place.mkdir(exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR)
    if libc.mount(b"mirror", bytes(place), b"fuse", 0, b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device):
        os.close(device)
        pytest.skip(f"cannot mount: {os.strerror(ctypes.get_errno())}")
    server = subprocess.Popen([sys.executable, __file__, folder, str(first_inode), str(device)], pass_fds=[device])
    os.close(device)
    try:
        yield place
    finally:
        server.kill()
        server.wait()
        libc.umount2(bytes(place), 2)  # MNT_DETACH


if __name__ == "__main__":
    Mirror(sys.argv[1], int(sys.argv[2])).serve(int(sys.argv[3]))
