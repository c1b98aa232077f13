"""Each target's question, for models that run elsewhere."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.tables import Tables
from ..core.task import Task
from .files import in_zone


def sample_batches(task: Task, tables: Tables, timezone: str, suffix: str) -> Iterator[pa.Table]:
    """Only Parquet holds lists of records. The other formats get them as JSON text."""
    outside = task.outside("export samples")
    tables.digest()
    for rows in outside.questions(tables, timezone):
        lists = [field.name for field in rows.schema if pa.types.is_list(field.type) and suffix.lower() != ".parquet"]
        yield pa.table(
            {name: _as_json(rows[name], timezone) if name in lists else rows[name] for name in rows.column_names}
        )


def _as_json(column: pa.ChunkedArray, timezone: str) -> pa.Array:
    lists = column.combine_chunks()
    records = in_zone(pa.Table.from_struct_array(lists.flatten()), timezone, as_text=True).to_pandas()
    lines = records.to_json(orient="records", lines=True, double_precision=7).splitlines()[: len(records)]
    texts = pa.ListArray.from_arrays(np.asarray(lists.offsets), pa.array(lines, pa.string()))
    return pc.binary_join_element_wise("[", pc.binary_join(texts, ","), "]", "")
