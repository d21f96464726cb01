"""A source as a `repr` or a message shows it: short, and without the passwords and signed queries of its URLs."""

import re
import reprlib
from typing import Any

from ._part import Part

_WEB_URL = re.compile(r"(https?://)(?:[^?]*@)?([^?]*).*", re.IGNORECASE | re.DOTALL)


class _SourceRepr(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        url = _WEB_URL.fullmatch(x)
        return super().repr_str(url[1] + url[2] if url else x, level)

    def repr_bytes(self, x: bytes, level: int) -> str:
        return self.repr_str(x.decode(errors="replace"), level)

    def repr_Part(self, x: Part, level: int) -> str:
        return f"Part({self.repr1(x.source, level)}, {x.weight})"


def brief(source: Any) -> str:
    shortener = _SourceRepr()
    shortener.maxstring = shortener.maxother = 120
    shortener.maxlist = 3
    return shortener.repr(source)
