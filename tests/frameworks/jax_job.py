"""Trains under JAX's own processes, or under mpiexec, from the state in the file `saved` if it is there. Arguments: the
source, the batch size, the step at which to stop; and then JAX's coordinator, this process and their number."""

import json
import sys
from pathlib import Path

import tfrd

source, batch_size, stop, *place = sys.argv[1:]
loader = tfrd.Loader(source, {"id": "id", "list": "list | ragged"}, batch_size=int(batch_size), rank="auto")
early = loader.peek()

# A batch must be a tree although it is older than the import.
import jax  # noqa: E402

jax.distributed.initialize(place[0], int(place[2]), int(place[1]), coordinator_bind_address=place[0])
assert len(jax.tree.leaves(early)) == 3
if Path("saved").exists():
    loader.load_state_dict(json.loads(Path("saved").read_text()))

seen = []
for step, batch in enumerate(loader, 1):
    seen += jax.device_put(batch)["id"].tolist()
    if step == int(stop):
        break
print(json.dumps([seen, loader.state_dict()]))
