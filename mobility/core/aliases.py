"""How the stored trips, which keep the files' own station ids, are joined to `dock_aliases`."""


def alias_of(end: str) -> str:
    """SQL that Spark and DataFusion read alike: a trip end's square of 0.01 degrees, its id and its name."""
    squares = (f"coalesce(CAST(CAST(floor({end}_{axis} * 100) AS BIGINT) AS STRING), '')" for axis in ("lon", "lat"))
    return f"concat_ws('|', {', '.join(squares)}, CAST(length({end}_id) AS STRING), {end}_id, {end}_name)"


def with_dock_ids(trips: str, aliases: str) -> str:
    """A subquery for DataFusion, given the two tables' names."""
    return f"""(
        SELECT t.* REPLACE (
            coalesce(o.region_id, origin_id) AS origin_id,
            coalesce(d.region_id, destination_id) AS destination_id,
            coalesce(o.shard, t.shard) AS shard
        )
        FROM {trips} t LEFT JOIN {aliases} o ON {alias_of("origin")} = o.alias
                       LEFT JOIN {aliases} d ON {alias_of("destination")} = d.alias
    )"""
