"""Fixtures for every test: no test sees the user's own daemon or cache."""

import contextlib

import pytest

from support.daemon import Daemon


@pytest.fixture(autouse=True)
def _private_environment(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("TFRD_ADDRESS", raising=False)


@pytest.fixture
def serve(monkeypatch):
    """serve(*arguments, env=None) starts a daemon, which loaders opened after it use."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, env=None):
            started = stack.enter_context(Daemon(*arguments, env=env))
            monkeypatch.setenv("TFRD_ADDRESS", started.address)
            return started

        yield start


@pytest.fixture
def daemon(serve):
    return serve()
