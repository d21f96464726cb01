"""The short soak. `./dev soak` runs the same for long."""

import pytest
from soak.soak import Soak


@pytest.mark.threaded
@pytest.mark.timeout(900)
def test_every_fault_once_changes_no_batch(tmp_path_factory, own_daemon):
    soak = Soak(tmp_path_factory.mktemp("soak"), seed=1, loaders=24, threads=4, memory=256, pause=0.05)
    print(soak.run(seconds=0))
    assert len(soak.faults) == len(Soak.FAULTS)
