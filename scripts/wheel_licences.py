"""usage: wheel_licences.py PREFIX WHEEL_FOLDER

Copies into an unpacked wheel the licences of the conda packages whose libraries auditwheel has put there."""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any


def read_owners(prefix: Path) -> dict[str, dict[str, Any]]:
    """The package that each file of lib/ came from."""
    packages = [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]
    return {file.removeprefix("lib/"): package for package in packages for file in package["files"]}


def copy_licences(package: dict[str, Any], folder: Path) -> None:
    source = Path(package["extracted_package_dir"]) / "info/licenses"
    if not source.is_dir():
        sys.exit(f"{package['name']} has no licence in {source}, so the wheel cannot carry it")
    shutil.copytree(source, folder / package["name"], dirs_exist_ok=True)


def main(prefix: Path, wheel: Path) -> None:
    owners = read_owners(prefix)
    (metadata,) = wheel.glob("*.dist-info")
    folder = metadata / "licenses"
    lines = []
    for library in sorted((wheel / "tfrd.libs").iterdir()):
        package = owners[re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)]  # auditwheel adds a hash to each name
        copy_licences(package, folder)
        lines.append(f"{library.name}\t{package['name']} {package['version']}\t{package['license']}\n")
    (folder / "LIBRARIES.tsv").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
