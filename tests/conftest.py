from support.fixtures import _private_environment, daemon, large, numbered, own_daemon, serve  # noqa: F401
