import numpy as np
import tfrd
from support import records


def test_each_epoch_has_every_record_once(daemon, tmp_path):
    source = records.write_shards(tmp_path, [{"id": i} for i in range(1000)])
    with tfrd.Loader(source) as loader:
        assert sorted(np.concatenate([batch["id"] for batch in loader])) == list(range(1000))
