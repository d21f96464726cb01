"""A link between two ports on loopback that can be cut."""

import contextlib
import select
import socket
import threading


class Link:
    """Carries each connection to `port`. With `cut_after`, drops each once that many bytes have passed."""

    def __init__(self, port, cut_after=float("inf")):
        self._target = ("127.0.0.1", port)
        self._cut_after = cut_after
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._open = set()
        self.address = f"tls://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near):
        with self._lock:
            self._open.add(near)
        with near, contextlib.suppress(OSError), socket.create_connection(self._target) as far:
            other_end = {near: far, far: near}
            for end in other_end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poll = select.poll()
            ends = {end.fileno(): end for end in other_end}
            for fd in ends:
                poll.register(fd, select.POLLIN)
            passed = 0
            while passed < self._cut_after:
                end = ends[poll.poll()[0][0]]
                data = end.recv(1 << 16)
                if not data:
                    break
                other_end[end].sendall(data)
                passed += len(data)
        with self._lock:
            self._open.discard(near)

    def cut(self):
        with self._lock:
            for near in self._open:
                with contextlib.suppress(OSError):
                    near.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()
