"""Runs the examples of docs/frameworks.md."""

import re
import shutil
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()


def run_section(title, shard):
    """Gives the variables that the page's first lines and then the section leave."""
    for folder in ("data", "held-out"):
        Path(folder).mkdir()
        shutil.copy(shard, folder)
    opening, *sections = PAGE.split("\n## ")
    (section,) = (text for text in sections if text.startswith(f"{title}\n"))
    variables = {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", opening + section, re.DOTALL):
        exec(code, variables)
    return variables
