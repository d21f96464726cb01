"""usage: from_store.py ROOT FOLDER CERTIFICATE KEY

Serves FOLDER as a bucket over TLS, and prints the digests of its batches as read inside ROOT. The caller gives it a
network namespace that has only loopback."""

import sys

from support import network
from support.store import Store
from test_wheel import run_in

root, folder, *certificate = sys.argv[1:]
with Store(certificate) as store:
    store.upload(folder, "bucket/mixed")
    variables = network.closed_environment() | {"AWS_ENDPOINT_URL": store.url}
    print(run_in(root, "python3", "/batches.py", "s3://bucket/mixed/", **variables), end="")
    assert store.ranges
