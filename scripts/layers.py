"""Checks the includes: none runs upward through the layers or across one, and no modules include each other.

A module is a .c file with its header."""

import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# From the bottom up. Folders on one line may not include each other.
LAYERS = [
    ["proto"],
    ["client", "base"],
    ["kernel"],
    ["record"],
    ["storage"],
    ["shard"],
    ["feature"],
    ["dataset"],
    ["order"],
    ["memory"],
    ["stream"],
    ["net", "pack"],
    ["config"],
    ["server"],
    ["cli"],
    ["main"],
]
HEIGHTS = {folder: height for height, folders in enumerate(LAYERS) for folder in folders}


def read_includes() -> dict[str, set[str]]:
    """The modules that each module includes, named as in "stream/window"."""
    includes: dict[str, set[str]] = {}
    for top, base in (("proto", ROOT), ("client", ROOT), ("daemon", ROOT / "daemon")):
        for path in sorted((ROOT / top).rglob("*.[ch]")):
            module = str(path.relative_to(base).with_suffix(""))
            included = re.findall(r'^#include "(\w+/[\w/]+)\.h"', path.read_text(), re.MULTILINE)
            includes.setdefault(module, set()).update(set(included) - {module})
    return includes


def folder_of(module: str) -> str:
    return module.split("/")[0]


def may_include(user: str, used: str) -> bool:
    if used == "client":
        return user in ("client", "cli")
    return user == used or HEIGHTS[used] < HEIGHTS[user]


def find_faults(includes: dict[str, set[str]]) -> list[str]:
    unknown = sorted({folder_of(module) for module in includes} - set(HEIGHTS))
    if unknown:
        return [f"{folder}/ has no place in the LAYERS of scripts/layers.py" for folder in unknown]
    faults = [
        f"{user} includes {used}, which is not in a layer below it"
        for user in sorted(includes)
        for used in sorted(includes[user])
        if not may_include(folder_of(user), folder_of(used))
    ]
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        faults.append("these include each other in a ring: " + " -> ".join(reversed(error.args[1])))
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(read_includes())) or None)
