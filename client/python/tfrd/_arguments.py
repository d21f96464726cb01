"""A loader's arguments, as the C library takes them."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _native
from ._errors import UsageError
from ._indices import index_array
from ._part import Part, parts_of

_Path = str | os.PathLike[str]
Source = _Path | Iterable[_Path] | Mapping[Any, float] | Part | Iterable[Part]
Features = Mapping[str, str] | Iterable[str] | None


def _natural_order(item: Any) -> tuple[list[Any], str]:
    text = os.fsdecode(item) if isinstance(item, bytes | os.PathLike) else str(item)
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", text))], text


def settled(items: Any) -> Any:
    """What can be read again, in an order that every rank agrees on. A set's own order differs between processes."""
    if isinstance(items, set | frozenset):
        return sorted(items, key=_natural_order)
    return list(items) if isinstance(items, Iterator) else items


def is_mix(source: Any) -> bool:
    return parts_of(source) is not None


def _encode(text: Any, what: str) -> bytes:
    if not isinstance(text, str | bytes | os.PathLike):
        raise UsageError(f"{what} must be a string, not {text!r}")
    encoded = text.encode(errors="surrogateescape") if isinstance(text, str) and what != "source" else os.fsencode(text)
    if b"\0" in encoded:
        raise UsageError(f"{what} holds a NUL character: {text!r}")
    return encoded


def _key_expression(key: Any) -> Any:
    if not isinstance(key, str) or key in ("@index", "@valid", "@record", "@part"):
        return key
    name = key.removesuffix("[]")
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' + key[len(name) :]


def _option_text(name: str, value: Any) -> bytes:
    if name == "index" and value is not None:
        return os.path.expanduser(_encode(value, name))
    if name in ("address", "key_file", "index"):
        return _encode("" if value is None else value, name)
    if name == "timeout" and isinstance(value, float) and value > 0:
        return b"%.3f" % max(value, 0.001)
    return _encode(str(value), name)


def _settled_choice(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {**options}
    if isinstance(kept.get("where"), Iterable) and not isinstance(kept["where"], str | bytes):
        kept["where"] = list(kept["where"])
    if kept.get("indices") is not None:
        kept["indices"] = index_array(kept["indices"]).copy()
    return kept


def _absolute_folder(folder: Any) -> str:
    path = os.fsdecode(os.path.expanduser(_encode("" if folder is None else folder, "folder")))
    try:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path).removesuffix("/") or "/"
    except FileNotFoundError:  # the working directory was removed
        return "/"


def settled_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """With a choice and a folder that the caller can no longer change, since a copy of the loader opens again."""
    return {**_settled_choice(options), "folder": _absolute_folder(options.get("folder"))}


def _choice_of(part: Part) -> dict[str, Any]:
    return {"split": part.split, "where": part.where, "indices": part.indices}


def settled_source(source: Any) -> Any:
    """A mix becomes a list of parts that the caller can no longer change."""
    source = settled(source)
    parts = parts_of(source)
    if parts is None:
        return source
    return [
        dataclasses.replace(
            part, source=settled(part.source), features=settled(part.features), **_settled_choice(_choice_of(part))
        )
        for part in parts
    ]


def _add_part(handle: int, number: int, part: Part) -> None:
    own = _native.library.tfrd_options_new()
    try:
        if not hasattr(part.weight, "__float__"):
            raise UsageError(f"its weight must be a number, not {part.weight!r:.100}")
        name = None if part.name is None else _encode(part.name, "its name")
        fill_options(own, part.source, part.features, _choice_of(part))
        _native.call("options_add_part", handle, own, name, float(part.weight))
    except UsageError as error:
        raise UsageError(f"part {number}: {error}") from None
    finally:
        _native.library.tfrd_options_free(own)


def _add_source(handle: int, source: Source) -> None:
    if parts := parts_of(source):
        for number, part in enumerate(parts):
            _add_part(handle, number, part)
        return
    entries: Any = source if isinstance(source, Iterable) and not isinstance(source, str | bytes) else [source]
    for entry in entries:
        _native.call("options_set", handle, b"source", os.path.expanduser(_encode(entry, "source")))


def _set_choice(handle: int, name: str, value: Any) -> None:
    if name == "indices":
        array = index_array(value)
        _native.call("options_set_indices", handle, array.ctypes.data, len(array))
        return
    is_list = name == "where" and isinstance(value, Iterable) and not isinstance(value, str | bytes)
    for text in value if is_list else [value]:
        _native.call("options_set", handle, name.encode(), _encode(text, name))


def fill_options(handle: int, source: Source, features: Features, options: Mapping[str, Any]) -> None:
    _add_source(handle, source)
    if isinstance(features, str) and features == "tfds":
        _native.call("options_set", handle, b"features", b"tfds")
    elif features is not None:
        if isinstance(features, str | bytes) or not isinstance(features, Iterable):
            raise UsageError(f'features must be a dict of expressions, a list of keys or "tfds", not {features!r}')
        pairs = features if isinstance(features, Mapping) else {key: _key_expression(key) for key in features}
        if not pairs:
            raise UsageError("features is empty\n  name some, or leave it out to get every key")
        for name, expression in pairs.items():
            encoded = _encode(name, "a feature's name"), _encode(expression, f'the expression of feature "{name}"')
            _native.call("options_add_feature", handle, *encoded)
    for name, value in options.items():
        if name not in ("split", "where", "indices", "bucket_by"):
            _native.call("options_set", handle, _encode(name, "an option"), _option_text(name, value))
        elif value is not None:
            _set_choice(handle, name, value)
