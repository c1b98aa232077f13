"""The bytes that each of 1, 2 and 8 workers reads to get its own training rows, as Linux counts them for the process.

python benchmarks/worker_reads.py CONFIG [key=value ...]      # after `mobility prepare`
"""

import sys

import psutil

import mobility
from mobility.core.shards import shards_of
from mobility.core.tables import Tables


def bytes_read(tables: Tables, name: str, where: str) -> int:
    before = psutil.Process().io_counters().read_chars
    for _ in tables.scan(name, None, f"{where} AND split = 'train'"):
        pass
    return psutil.Process().io_counters().read_chars - before


def main() -> None:
    tables = mobility.open(*sys.argv[1:]).tables
    for name in ["visits"] if tables.has("visits") else ["trips", "flows"]:
        bytes_read(tables, name, shards_of(0, 8))  # what is imported on the way is not counted
        for workers in (1, 2, 8):
            each = [bytes_read(tables, name, shards_of(rank, workers)) / 1e6 for rank in range(workers)]
            print(f"{name}, {workers} workers: {min(each):.2f} to {max(each):.2f} MB each, {sum(each):.2f} in all")


if __name__ == "__main__":
    main()
