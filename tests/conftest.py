from support.fixtures import _private_environment, daemon, digits, large, numbered, own_daemon, serve  # noqa: F401
