"""Prints libCacheSim's counts of misses on a trace, as JSON by policy. The arguments are the file and the pool's size."""

import json
import sys

import libcachesim


def misses(policy: str, path: str, frames: int) -> int:
    reader = libcachesim.TraceReader(path, libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    # The engine moves a page to the main queue after one further use.
    options = {"move_to_main_threshold": 1} if policy == "S3FIFO" else {}
    miss_ratio, _ = getattr(libcachesim, policy)(cache_size=frames, **options).process_trace(reader)
    return round(miss_ratio * reader.get_num_of_req())


POLICIES = {"s3-fifo": "S3FIFO", "sieve": "Sieve", "clock": "Clock", "lru": "LRU", "belady": "Belady"}
print(json.dumps({ours: misses(theirs, sys.argv[1], int(sys.argv[2])) for ours, theirs in POLICIES.items()}))
