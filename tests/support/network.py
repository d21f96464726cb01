"""Keeps whatever may make a request away from every real cloud and metadata server."""

import os
import socket

NOWHERE = "127.0.0.1:1"
KEY, SECRET = "testkey", "testsecret-0123456789"

PREFIXES = ("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "RCLONE_", "SSL_CERT_", "CURL_", "TFRD_DISK", "NO_GCE", "STORAGE_")


def require_only_loopback():
    names = [name for _, name in socket.if_nameindex()]
    if names != ["lo"]:
        raise SystemExit(f"this needs a network namespace with only loopback, not {names}: run it through ./dev")


def inherited_names():
    """The variables through which the user's own clouds, keys and proxies would come in."""
    return [name for name in os.environ if name.startswith(PREFIXES) or name.lower().endswith("_proxy")]


def closed_environment():
    """Every endpoint and metadata address, pointed at a port of loopback where nothing listens."""
    return {
        "AWS_ENDPOINT_URL": f"http://{NOWHERE}",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{NOWHERE}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": f"http://{NOWHERE}",
        "GCE_METADATA_HOST": NOWHERE,
        "NO_GCE_CHECK": "true",
    }
