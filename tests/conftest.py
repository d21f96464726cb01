from support.fixtures import _private_environment, daemon, serve  # noqa: F401
