"""A small object store and web server on loopback, which counts what it is asked and fails when told to."""

import bisect
import contextlib
import hashlib
import http.server
import re
import socket
import ssl
import struct
import threading
import urllib.parse
from pathlib import Path
from xml.sax.saxutils import escape

from support.network import require_only_loopback


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    body_limit = None  # a hook may set how many bytes of the body are sent before the connection ends

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def serve(self):
        store = self.server.store
        path, _, query = self.path.partition("?")
        self.name = urllib.parse.unquote(path).removeprefix("/")
        self.query = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body_limit = None
        store.requests.append((self.command, self.path, self.headers))
        if not store.hook(self):
            store.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def reply(self, status, body=b"", headers=()):
        """Returns true, so that a hook can end with it."""
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: self.body_limit])
        self.close_connection |= self.body_limit is not None
        return True

    def refuse(self, status, code, headers=()):
        """Real stores quote the request too."""
        return self.reply(
            status, f"<Error><Code>{code}</Code><Sent>{escape(str(self.headers))}</Sent></Error>", headers
        )

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
        return True

    def stall(self):
        """Until the client hangs up."""
        self.connection.recv(1)
        self.close_connection = True
        return True


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def handle_error(self, request, address):
        self.store.has_crashed = True
        super().handle_error(request, address)


class Store:
    """`objects` maps "bucket/key" to bytes. `hook(request)` may answer instead, and then returns true."""

    def __init__(self, certificate=None):
        require_only_loopback()
        self.objects, self.etags, self.names = {}, {}, []
        self.requests, self.ranges = [], []
        self.hook = lambda request: False
        self.page_size, self.has_ranges, self.has_crashed = 1000, True, False
        self.server = Server(("127.0.0.1", 0), Request)
        self.server.store = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.server.socket = context.wrap_socket(self.server.socket, True, do_handshake_on_connect=False)
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, name, data):
        if name not in self.objects:
            bisect.insort(self.names, name)
        self.objects[name], self.etags[name] = data, f'"{hashlib.md5(data).hexdigest()}-2"'

    def remove(self, name):
        del self.objects[name]
        self.names.remove(name)

    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def forget(self):
        self.requests, self.ranges = [], []

    @property
    def sent(self):
        """Bytes of objects since `forget`."""
        return sum(size for _, size in self.ranges)

    def answer(self, request):
        name = request.name
        bucket = name.partition("/")[0]
        first = bisect.bisect_left(self.names, bucket + "/")
        if not "".join(self.names[first : first + 1]).startswith(bucket + "/"):
            return request.refuse(404, "NoSuchBucket")
        if "list-type" in request.query:
            return request.reply(200, self.list(bucket, request.query))
        if request.command == "PUT":
            self.put(name, request.body)
            return request.reply(200)
        if name not in self.objects:
            return request.refuse(404, "NoSuchKey")
        if request.command == "DELETE":
            self.remove(name)
            return request.reply(204)
        return self.get(request, self.objects[name], {"ETag": self.etags[name]})

    def get(self, request, data, headers):
        if request.headers.get("If-Match", headers.get("ETag")) != headers.get("ETag"):
            return request.refuse(412, "PreconditionFailed")
        wanted = self.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if wanted and int(wanted[1]) >= len(data):
            return request.refuse(416, "InvalidRange")
        if wanted:
            first, end = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
            headers["Content-Range"] = f"bytes {first}-{end - 1}/{len(data)}"
            data = data[first:end]
        if request.command == "GET":
            self.ranges.append((request.name, len(data)))
        return request.reply(206 if wanted else 200, data, headers)

    def list(self, bucket, query):
        """The first page of a small page size is empty, as a real one may be."""
        prefix, token = f"{bucket}/{query['prefix']}", query.get("continuation-token")
        at = int(token.removeprefix("t+/=")) if token else bisect.bisect_left(self.names, prefix)
        room = min(self.page_size, int(query["max-keys"])) if token or self.page_size == 1000 else 0
        items = []
        while at < len(self.names) and self.names[at].startswith(prefix) and len(items) < room:
            name = self.names[at]
            slash = name.find("/", len(prefix)) if "delimiter" in query else -1
            key = urllib.parse.quote_plus(name[len(bucket) + 1 : slash + 1 or None], "/")
            if slash >= 0:
                items.append(f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>")
                at = bisect.bisect_left(self.names, name[:slash] + "0")
            else:
                etag, size = self.etags[name].replace('"', "&#34;"), len(self.objects[name])
                items.append(f"<Contents><Key>{key}</Key><ETag>{etag}</ETag><Size>{size}</Size></Contents>")
                at += 1
        if at < len(self.names) and self.names[at].startswith(prefix):
            items.append(f"<IsTruncated>true</IsTruncated><NextContinuationToken>t+/={at}</NextContinuationToken>")
        return f"<ListBucketResult><Prefix/>{''.join(items)}<EncodingType>url</EncodingType></ListBucketResult>"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.server.shutdown()
        self.server.server_close()
        assert not self.has_crashed
