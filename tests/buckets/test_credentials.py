"""Every place where credentials are looked for, their renewal, and who gets to see them."""

import base64
import datetime
import json
import os
import re
import subprocess
import urllib.parse
from pathlib import Path

import pytest
from support.daemon import cli, wait_for
from support.reading import column

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")


class Issuer:
    """Hands out numbered credentials, of which the store accepts only the latest."""

    def __init__(self, store, server, folder, monkeypatch):
        self.server, self.folder, self.set = server, folder, monkeypatch.setenv
        self.number, self.on_renewal = 1, lambda: None
        store.hook = self.check

    def renew(self):
        self.number += 1
        self.on_renewal()

    def keys(self):
        expiration = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)
        return {
            "AccessKeyId": f"key{self.number}",
            "SecretAccessKey": "hidden-secret",
            "SessionToken": f"hidden-token{self.number}",
            "Expiration": expiration.isoformat(),
        }

    def token(self):
        return json.dumps({"access_token": f"hidden-token{self.number}", "expires_in": 3600})

    def check(self, request):
        authorization = request.headers.get("Authorization", "")
        if authorization.startswith("Bearer"):
            return authorization != f"Bearer hidden-token{self.number}" and request.refuse(
                401, "AuthenticationRequired"
            )
        if "x-amz-content-sha256;x-amz-date;x-amz-security-token" not in authorization:
            return request.refuse(403, "AccessDenied")
        assert re.fullmatch("[0-9a-f]{64}", request.headers["x-amz-content-sha256"])
        is_latest = request.headers["x-amz-security-token"] == f"hidden-token{self.number}"
        return not (is_latest and f"=key{self.number}/" in authorization) and request.refuse(400, "ExpiredToken")

    def keep_file(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)

        def write():
            Path(f"{path}.new").write_text(content())
            os.replace(f"{path}.new", path)

        self.on_renewal = write
        write()


def profile_keys(issuer):
    issuer.set("AWS_PROFILE", "work")
    template = (
        "\ufeff[default]\r\naws_access_key_id = other\r\n# note\r\n[work]\r\nAWS_ACCESS_KEY_ID={AccessKeyId}\r\n"
        "aws_secret_access_key = {SecretAccessKey}\r\naws_session_token = {SessionToken}\r\n"
    )
    issuer.keep_file(Path.home() / ".aws/credentials", lambda: template.format(**issuer.keys()))


def credential_process(issuer):
    issuer.keep_file(issuer.folder / "the keys", lambda: json.dumps({"Version": 1, **issuer.keys()}))
    (issuer.folder / "config").write_text(f'[profile work]\ncredential_process = cat "{issuer.folder}/the keys"\n')
    issuer.set("AWS_CONFIG_FILE", str(issuer.folder / "config"))
    issuer.set("AWS_PROFILE", "work")


def web_identity(issuer):
    def assume_role(request):
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        assert form["WebIdentityToken"] == f"a+b{issuer.number}" and form["RoleArn"] == "arn:aws:iam::1:role/r"
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in issuer.keys().items())
        return request.reply(200, f"<Response><Result><Credentials>{fields}</Credentials></Result></Response>")

    issuer.server.hook = assume_role
    issuer.keep_file(issuer.folder / "token", lambda: f"a+b{issuer.number}\n")
    issuer.set("AWS_WEB_IDENTITY_TOKEN_FILE", str(issuer.folder / "token"))
    issuer.set("AWS_ROLE_ARN", "arn:aws:iam::1:role/r")
    issuer.set("AWS_ENDPOINT_URL_STS", issuer.server.url)


def instance_keys(issuer):
    return json.dumps(issuer.keys()).replace("SessionToken", "Token")


def container(issuer):
    def answer(request):
        assert request.headers["Authorization"] == "pod" and request.name == "v1/credentials"
        return request.reply(200, instance_keys(issuer))

    issuer.server.hook = answer
    (issuer.folder / "token").write_text("pod\n")
    issuer.set("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(issuer.folder / "token"))
    issuer.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.server.url}/v1/credentials")


def instance(issuer):
    roles = "latest/meta-data/iam/security-credentials/"

    def answer(request):
        if (request.command, request.name) == ("PUT", "latest/api/token"):
            assert request.headers["X-aws-ec2-metadata-token-ttl-seconds"]
            return request.reply(200, "session")
        assert request.headers["X-aws-ec2-metadata-token"] == "session"
        return request.reply(200, {roles: "trainer\n", roles + "trainer": instance_keys(issuer)}[request.name])

    issuer.server.hook = answer
    issuer.set("AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer.server.url + "/")
    issuer.set("AWS_EC2_METADATA_DISABLED", "false")


def google_service_account(issuer):
    def exchange(request):
        signed, _, signature = dict(urllib.parse.parse_qsl(request.body.decode()))["assertion"].rpartition(".")
        (issuer.folder / "signature").write_bytes(base64.urlsafe_b64decode(signature + "=="))
        command = ["openssl", "dgst", "-sha256", "-prverify", issuer.private_key, "-signature", "signature"]
        subprocess.run(command, input=signed.encode(), cwd=issuer.folder, check=True, capture_output=True)
        claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
        assert (
            claims["iss"] == "robot@example.test"
            and claims["aud"] == issuer.server.url
            and claims["exp"] > claims["iat"]
        )
        return request.reply(200, issuer.token())

    issuer.server.hook = exchange
    account = {"type": "service_account", "client_email": "robot@example.test", "token_uri": issuer.server.url}
    (issuer.folder / "key.json").write_text(
        json.dumps({**account, "private_key": Path(issuer.private_key).read_text()})
    )
    issuer.set("GOOGLE_APPLICATION_CREDENTIALS", "key.json")


def google_user(issuer):
    login = {"client_id": "id", "client_secret": "hidden&", "refresh_token": "1//hidden"}

    def exchange(request):
        assert dict(urllib.parse.parse_qsl(request.body.decode())) == {"grant_type": "refresh_token", **login}
        return request.reply(200, issuer.token())

    issuer.server.hook = exchange
    content = json.dumps({"type": "authorized_user", "token_uri": issuer.server.url, **login})
    issuer.keep_file(Path.home() / ".config/gcloud/application_default_credentials.json", lambda: content)


def google_instance(issuer):
    def answer(request):
        assert request.headers["Metadata-Flavor"] == "Google" and request.name.endswith("accounts/default/token")
        return request.reply(200, issuer.token())

    issuer.server.hook = answer
    issuer.set("GCE_METADATA_HOST", issuer.server.host)
    issuer.set("NO_GCE_CHECK", "false")


@pytest.fixture
def issuer(store, start_store, certificate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    issuer = Issuer(store, start_store(), tmp_path, monkeypatch)
    issuer.private_key = certificate[1]
    return issuer


PLACES = [profile_keys, credential_process, web_identity, container, instance]
PLACES += [google_service_account, google_user, google_instance]


@pytest.mark.parametrize("place", PLACES)
def test_credentials_are_found_and_renewed_and_stay_secret(daemon, store, issuer, place):
    place(issuer)
    url = f"{'gs' if place.__name__.startswith('google') else 's3'}://data/numbered"
    cli("index", url, "--beside")
    loader = tfrd.Loader(url, ["id"], batch_size=1000, shuffle=False)
    issuer.renew()
    assert loader.peek()["id"].tolist() == list(range(1000))

    store.hook = lambda request: request.refuse(403, "AccessDenied")
    with pytest.raises(tfrd.AccessError, match=f"{url}.*credentials from") as caught:
        tfrd.Loader(url)
    shown = json.dumps([daemon.status(), loader.state_dict(), daemon.log(), str(caught.value)])
    cached = [path.read_bytes() for path in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.index")]
    assert (
        cached and "hidden" not in shown and not any(b"hidden" in data for data in [*cached, *store.objects.values()])
    )


def test_credentials_are_renewed_before_they_expire_even_if_their_server_falters(store, issuer):
    google_instance(issuer)
    answers = iter([503, 200, 503])
    issuer.server.hook = lambda request: request.reply(next(answers, 200), '{"access_token": "a", "expires_in": 1}')
    store.hook = lambda request: False
    loader = tfrd.Loader("gs://data/numbered", ["id"])
    wait_for(lambda: tfrd.Loader("gs://data/numbered") and len(issuer.server.requests) >= 4, "two renewals")
    assert len(list(loader)) == 32


def test_with_none_a_public_bucket_works(store, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    monkeypatch.setenv("NO_GCE_CHECK", "false")
    assert column("s3://data/numbered", "id") == column("gs://data/numbered", "id") == list(range(1000))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stale")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "yes")
    assert tfrd.Loader("s3://data/numbered").records == 1000
    assert not any("Authorization" in headers for _, _, headers in store.requests)


def test_each_caller_has_its_own_and_none_are_the_daemons(serve, store, issuer, monkeypatch):
    good = {"AWS_ACCESS_KEY_ID": "key1", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "hidden-token1"}
    serve(env=good)
    with monkeypatch.context() as caller:
        for name, value in good.items():
            caller.setenv(name, value)
        loader = tfrd.Loader("s3://data/numbered", ["id"])
        assert len(list(loader)) == 32
    with pytest.raises(tfrd.AccessError, match="no credentials were found"):
        tfrd.Loader("s3://data/numbered")


def test_an_open_sees_a_profile_that_changed_under_another_loader(store, start_store, monkeypatch):
    other, config = start_store(), Path.home() / ".aws/config"
    other.put("data/numbered/one", store.objects["data/numbered/train-00000-of-00004"])
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    config.parent.mkdir()
    config.write_text(f"[default]\nendpoint_url = {store.url}\n")
    with tfrd.Loader("s3://data/numbered") as first:
        config.write_text(f"[default]\nendpoint_url = {other.url}\n")
        assert (first.records, tfrd.Loader("s3://data/numbered").records) == (1000, 250)


@pytest.mark.parametrize(
    ("source", "proxy"),
    [
        ("s3://key:hidden/hidden@data/numbered", ""),
        ("http://me:hidden/hidden@127.0.0.1:1/a", ""),
        ("http://me:hidden?hidden@127.0.0.1:1/a", ""),
        ("s3://data/numbered", "http://me:hidden@127.0.0.1:port"),
        ("s3://data/numbered", "gopher://me:hidden@127.0.0.1:1"),
    ],
)
def test_a_password_in_a_malformed_url_stays_secret(daemon, store, monkeypatch, source, proxy):
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("TFRD_RETRY_SECONDS", "0.01")
    with pytest.raises(tfrd.Error, match=r"no bucket|%2F|proxy.*malformed") as caught:
        tfrd.Loader(source)
    assert "hidden" not in f"{caught.value} {vars(caught.value)} {daemon.log()}"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"AWS_PROFILE": "absent"}, "neither of AWS's files"),
        ({"AWS_PROFILE": "sso"}, "export-credentials"),
        ({"AWS_PROFILE": "failing"}, "run it by hand"),
        ({"AWS_ACCESS_KEY_ID": "a\r\nX-Injected: 1", "AWS_SECRET_ACCESS_KEY": "b"}, "one line of text"),
        ({"AWS_ACCESS_KEY_ID": "a"}, "no usable key and secret"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": "absent"}, "names that file"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": "config"}, "neither a whole service account"),
    ],
)
def test_credentials_that_cannot_be_used_are_named(store, tmp_path, monkeypatch, variables, words):
    monkeypatch.chdir(tmp_path)
    Path("config").write_text("[profile sso]\nsso_account_id = 1\n[profile failing]\ncredential_process = false\n")
    for name, value in {"AWS_CONFIG_FILE": "config", **variables}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tfrd.AccessError, match=words):
        tfrd.Loader("gs://data/numbered" if "GOOGLE" in str(variables) else "s3://data/numbered")
    assert not store.requests
