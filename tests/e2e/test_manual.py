"""The manual's links; and the man page and the shell's completion, against what the program says of itself."""

import re
import subprocess
from pathlib import Path

from support.daemon import cli

ROOT = Path(__file__).parents[2]
FLAG = r"(?<![\w-])(--[a-z][a-z-]*|-[a-z])(?![\w-])"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link)
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for link in re.findall(r"\]\(([\w./#-]+)\)", page.read_text())
    ]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name} links to {link}"


def flags_by_command():
    commands = re.findall(r"^  ([a-z]+) ", cli("--help").stdout, re.MULTILINE)
    assert "pack" in commands
    return {command: set(re.findall(FLAG, cli(command, "--help").stdout)) for command in commands}


def test_the_man_page_has_every_command_with_exactly_its_flags():
    page = re.sub(r"\\f[BIRP]", "", (ROOT / "docs/tfrd.1").read_text()).replace("\\-", "-")
    sections = dict(re.findall(r'^\.SS "?([\w ]+)"?\n(.*?)(?=^\.S[SH] )', page, re.MULTILINE | re.DOTALL))
    shared = sections.pop("Loader options")
    documented = {
        command: set(re.findall(FLAG, text + shared * ("loader options" in text))) for command, text in sections.items()
    }
    assert documented == flags_by_command()


def complete(*words):
    script = (
        f'. {ROOT}/conf/tfrd.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        '_tfrd "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
    )
    return set(subprocess.check_output(["bash", "-c", script, "bash", *words], text=True).split())


def test_bash_completes_commands_flags_and_choices():
    flags = flags_by_command()
    assert complete("tfrd", "") == {*flags, "--help", "--version"}
    assert complete("tfrd", "in") == {"index", "inspect"}
    assert complete("tfrd", "pack", "a.csv", "--") == {flag for flag in flags["pack"] if len(flag) > 2} | {"--help"}
    assert complete("tfrd", "pack", "--compress", "g") == {"gzip"}
    assert complete("tfrd", "bench", "--packing", "") == {"split", "whole"}
    assert complete("tfrd", "head", "da") == set()  # left to the shell's names of files
