"""Web servers: certificates, redirects, proxies, and what GCS does otherwise than S3."""

import gzip
import itertools
import json
import shutil

import pytest
from support.daemon import cli
from support.reading import column

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")
FIRST = "data/numbered/train-00000-of-00004"


def test_https_checks_the_certificate(start_store, certificate, numbered, monkeypatch):
    server = start_store(certificate)
    server.upload(numbered, "data/numbered")
    with pytest.raises(tfrd.AccessError, match=r"certificate cannot be trusted.*\n.*SSL_CERT_FILE"):
        tfrd.Loader(f"{server.url}/{FIRST}")
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    assert column(f"{server.url}/data/numbered/train@4", "id") == list(range(1000))
    with pytest.raises(tfrd.AccessError, match="certificate"):
        tfrd.Loader(f"{server.url.replace('127.0.0.1', 'localhost')}/{FIRST}")
    with pytest.raises(tfrd.NotFoundError, match="no listing"):
        tfrd.Loader(f"{server.url}/data/numbered/train-*")

    plain = start_store()
    server.hook = lambda request: request.reply(302, headers={"Location": f"{plain.url}/{FIRST}"})
    with pytest.raises(tfrd.AccessError, match="redirects from https"):
        tfrd.Loader(f"{server.url}/{FIRST}")
    assert not plain.requests


def test_a_connection_serves_only_callers_who_trust_it(start_store, certificate, numbered, tmp_path, monkeypatch):
    server = start_store(certificate)
    server.upload(numbered, "data/numbered")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authorities"))
    (tmp_path / "authorities").write_text("none yet")
    with pytest.raises(tfrd.AccessError, match=r"no certificates can be read from .*authorities\n.*PEM"):
        tfrd.Loader(f"{server.url}/{FIRST}")
    shutil.copy(certificate[0], tmp_path / "authorities")
    with tfrd.Loader(f"{server.url}/{FIRST}"):
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(tfrd.AccessError, match="certificate"):
            tfrd.Loader(f"{server.url}/{FIRST}")


@pytest.mark.parametrize("spelling", ["a-{:05}-of-00002.tfrecord", "a-{:02}-of-02"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_set_is_found_with_no_listing(store, spelling, first):
    for i in range(2):
        store.put("data/" + spelling.format(first + i), store.objects[FIRST])
    assert tfrd.Loader(f"{store.url}/data/a@2").records == 500


def test_a_server_without_ranges_serves_small_files_only(store, large):
    store.has_ranges = False
    store.upload(large, "data/large")
    assert sorted(column(f"{store.url}/data/large/train-00001-of-00006", "id", shuffle=True)) == list(range(2000, 4000))
    store.put("data/huge", bytes(2**26 + 1))
    with pytest.raises(tfrd.DataError, match="ignores Range"):
        tfrd.Loader(f"{store.url}/data/huge")


def test_a_redirect_is_remembered_until_it_expires_and_gets_no_secret(daemon, store, start_store, monkeypatch):
    front, valid, serial = start_store(), set(), itertools.count()

    def redirect(request):
        valid.add(signature := f"hidden{next(serial)}")
        return request.reply(302, headers={"Location": f"{store.url}/{request.name}?signature={signature}"})

    front.hook = redirect
    store.hook = lambda request: request.query["signature"] not in valid and request.refuse(403, "Expired")
    loader = tfrd.Loader(f"http://me:hidden-word@{front.host}/{FIRST}?token=hidden-token", ["id"], batch_size=250)
    assert sum(FIRST in path for _, path, _ in front.requests) == 1
    valid.clear()
    assert len(loader.peek()["id"]) == 250
    assert all("Authorization" in headers and "hidden-token" in path for _, path, headers in front.requests)
    assert "hidden" not in json.dumps([daemon.status(), loader.state_dict(), daemon.log()])
    mix = tfrd.Loader({f"http://me:hidden-word@{front.host}/{FIRST}?token=hidden-token": 1}, ["id"])
    for shown in (repr(loader), repr(mix)):
        assert f"'http://{front.host}/{FIRST}'" in shown and "hidden" not in shown

    monkeypatch.setenv("AWS_ENDPOINT_URL", front.url)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", "private")
    assert len(column(f"s3://{FIRST}", "id")) == 250
    for _, path, headers in store.requests:
        assert "Authorization" not in headers and "private" not in str(headers) and "token" not in path

    front.hook = lambda request: request.reply(302, headers={"Location": request.path})
    complaint = cli("head", f"{front.url}/a?token=hidden-token", status=1).stderr
    assert "redirects more than" in complaint and "hidden" not in complaint


def test_files_that_differ_only_in_their_query_are_two(store):
    store.hook = lambda request: (
        "n" in request.query
        and store.get(request, store.objects[FIRST.replace("0-of", request.query["n"] + "-of")], {"ETag": '"same"'})
    )
    assert column([f"{store.url}/data/get?n=1", f"{store.url}/data/get?n=2"], "id") == list(range(250, 750))


def test_no_refusal_quotes_a_user_or_a_query(daemon, store):
    source = f"http://me:hidden@{store.host}/data/numbered/train@4?token=hidden"
    mistakes = [(source, {"split": "test"}), ({source: -1}, {}), ({source.replace("train", "test"): 1}, {})]
    for wrong, options in mistakes:
        with pytest.raises(tfrd.Error, match="data/numbered") as caught:
            tfrd.Loader(wrong, **options)
        assert "hidden" not in str(caught.value) + daemon.log()


def test_a_query_is_sent_whole_also_after_a_reconnect(daemon, store):
    store.hook = lambda request: request.query != {"signature": "a/"} and request.refuse(403, "Unsigned")
    loader = tfrd.Loader(f"{store.url}/data/numbered/train@4?signature=a/", ["id"], batch_size=1000)
    daemon.kill()
    daemon.start()
    assert len(loader.peek()["id"]) == 1000


def test_the_proxy_is_the_callers_and_not_the_daemons(serve, store, start_store, monkeypatch):
    unused, proxy = start_store(), start_store()
    serve(env={"http_proxy": unused.url})
    assert len(column(f"s3://{FIRST}", "id")) == 250
    proxy.hook = lambda request: request.refuse(403, "Proxied")
    monkeypatch.setenv("http_proxy", proxy.url)
    with pytest.raises(tfrd.AccessError, match="Proxied"):
        tfrd.Loader(f"s3://{FIRST}")
    assert not unused.requests


def test_gcs_is_asked_not_to_inflate_and_pins_a_generation(store):
    stored, generation = gzip.compress(store.objects[FIRST]), [7]

    def transcode(request):
        if request.name != "data/encoded":
            return False
        if "gzip" not in request.headers["Accept-Encoding"]:
            return request.reply(200, b"inflated, and without the range")
        return store.get(request, stored, {"Content-Encoding": "gzip", "x-goog-generation": generation[0]})

    store.hook = transcode
    assert column("gs://data/encoded", "id") == list(range(250))
    generation[0] = 8
    loader = tfrd.Loader("gs://data/encoded")
    generation[0] = 9
    with pytest.raises(tfrd.DataError, match="replaced"):
        list(loader)
