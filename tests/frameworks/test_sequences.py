"""The examples for text and tables, and the frameworks with splits, mixes and packed rows."""

import random
import runpy
import sys
from pathlib import Path

import pytest
import torch
from forked import run_ranks
from support import records

pytestmark = pytest.mark.usefixtures("daemon")
EXAMPLES = Path(__file__).parents[2] / "client/examples"


def run_example(name, result, *arguments):
    sys.argv = [name, *map(str, arguments)]
    return runpy.run_path(str(EXAMPLES / name))[result]


def test_the_language_model_learns_and_a_resume_on_other_ranks_changes_nothing():
    """Each corpus counts in steps of its own, in a range of its own."""
    chance, corpora = random.Random(0), ["web", "code", "wiki"]
    for number, name in enumerate(corpora):
        starts_and_lengths = [(chance.randrange(20), chance.randrange(3, 90)) for _ in range(150)]
        rows = [
            [2 + 20 * number + (start + i * (number + 1)) % 20 for i in range(n)] for start, n in starts_and_lengths
        ]
        records.write(name, [{"tokens": tokens} for tokens in rows])

    def train(ranks, checkpoint, last_step):
        return run_ranks(ranks, run_example, "train_language_model.py", "losses", *corpora, checkpoint, last_step)

    unbroken = torch.tensor(train(2, "unbroken", 40)).mean(0)
    parts = [
        torch.tensor(train(ranks, "resumed", last_step)).mean(0) for ranks, last_step in ((3, 15), (4, 25), (2, 40))
    ]
    torch.testing.assert_close(torch.cat(parts), unbroken, rtol=0.01, atol=0)
    assert unbroken[0] > 5 and unbroken[-5:].mean() < 1
    assert torch.load("resumed")["loader"] == torch.load("unbroken")["loader"]


def test_the_click_model_learns_from_a_count_and_a_category(monkeypatch):
    chance = random.Random(0)

    def click():
        row = {f"I{n}": chance.choice([-1, 0, 3, 500]) for n in range(1, 14) if chance.random() < 0.9}
        row |= {f"C{n}": b"%08x" % chance.randrange(6) for n in range(1, 27) if chance.random() < 0.9}
        return row | {"label": int(row.get("I11") == 500 or row.get("C20") in (b"00000001", None))}

    monkeypatch.setattr(sys, "argv", [])
    assert run_example("train_clicks.py", "accuracy", records.write("clicks", [click() for _ in range(3000)])) > 0.97
