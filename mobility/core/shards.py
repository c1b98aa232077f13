"""How rows are shared out. A table with a `shard` column keeps each group of shards in files of its own.

A reader takes a range of shards, and Delta's statistics then let it skip the other groups' files.
"""

SHARDS = 1024
GROUPS = 8  # more would spare more than 8 workers some reading, and cost every write as many files
SHARDS_IN_GROUP = SHARDS // GROUPS
SHARD_GROUP = "shard_group"  # the partition column, which is added as a table is written and dropped as it is read


def shards_of(part: int, parts: int) -> str:
    """A filter for one of some parts. Part p of n is the parts from p * k up to (p + 1) * k of n * k."""
    return f"shard >= {part * SHARDS // parts} AND shard < {(part + 1) * SHARDS // parts}"
