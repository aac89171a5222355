"""Times fresh queries of the tile selector: no shape is asked twice."""

import random
import statistics
import time

from emu.tiles import rank, select

QUERIES, ROUNDS = 1000, 9
rng = random.Random(0)


def microseconds(query, **keywords):
    def one_round():
        shapes = [[int(2 ** rng.uniform(4, 15)) * 8 for _ in "mnk"] for _ in range(QUERIES)]
        start = time.perf_counter()
        for m, n, k in shapes:
            query(m, n, k, **keywords)
        return 1e6 * (time.perf_counter() - start) / QUERIES

    return statistics.median(one_round() for _ in range(ROUNDS))


for gpu in ("a100", "h100"):
    listed = rank(4096, 4096, 4096, gpu=gpu)[:29]
    for query in (select, rank):
        own, given = (microseconds(query, gpu=gpu, candidates=tiles) for tiles in (None, listed))
        print(f"{query.__name__} on {gpu}: {own:.1f} µs from its own tiles, {given:.1f} µs from 29")
