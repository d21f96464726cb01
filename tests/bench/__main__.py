import os
import platform
import re
import sys
from pathlib import Path

from bench import (
    augment,
    bandwidth,
    buckets,
    choosing,
    images,
    lists,
    mixing,
    neighbours,
    random_access,
    scale,
    scanning,
    speed,
    transfer,
    writing,
)

BENCHMARKS = {
    "speed": speed.against_peers,
    "images": images.against_peers,
    "lists": lists.against_tensorflow,
    "bandwidth": bandwidth.against_bare_copy,
    "latency": speed.latency,
    "sharing": scale.sharing,
    "neighbours": neighbours.neighbours,
    "workers": neighbours.loop_share,
    "huge": scale.huge,
    "shards": scale.many_shards,
    "remote": transfer.remote,
    "buckets": buckets.against_peers,
    "scan": scanning.first_scan,
    "pack": transfer.pack,
    "write": writing.against_tensorflow,
    "augment": augment.rand_augment,
    "dataset": random_access.dataset,
    "choosing": choosing.choices,
    "sequences": choosing.packed,
    "lengths": choosing.many_lengths,
    "mixes": mixing.mixes,
    "bucket_by": mixing.buckets,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"no benchmark is called {unknown.pop()}: choose from {', '.join(BENCHMARKS)}")
model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
cpu = model[1] if model else platform.machine()
print(f"{os.cpu_count()} cores of {cpu}, {memory:.0f} GiB, Linux {platform.release()}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    BENCHMARKS[name]()
