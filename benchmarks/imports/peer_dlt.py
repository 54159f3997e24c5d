"""The same import with dlt, at the fastest settings found. Run as a script, with a JSON job."""

import json
import sys
from typing import Any

import dlt
from dlt.sources.sql_database import sql_table
from sqlalchemy import Double, create_engine


def plain_double(kind: Any) -> Any:
    """dlt takes MySQL's DOUBLE for a decimal, and ADBC loads no float into such a column."""
    return Double() if isinstance(kind, Double) else kind


def shout_rows(table: Any) -> Any:
    rows = [row | {"status": row["status"].upper()} for row in table.to_pylist()]
    return table.from_pylist(rows, schema=table.schema)


def shout_column(table: Any) -> Any:
    import pyarrow.compute

    position = table.schema.get_field_index("status")
    return table.set_column(position, "status", pyarrow.compute.utf8_upper(table["status"]))


def main(
    source: str, target: str, tables: list[str], mode: str, cursor: bool, transform: str
) -> None:
    engine, resources = create_engine(source), []
    shout = {"value": shout_column, "row": shout_rows}
    for table in tables:
        resource = sql_table(
            engine,
            table,
            backend="pyarrow" if source.startswith("sqlite") else "connectorx",
            backend_kwargs=None if source.startswith("sqlite") else {"return_type": "arrow_stream"},
            chunk_size=100_000,
            type_adapter_callback=plain_double,
            incremental=dlt.sources.incremental("updated_at") if cursor else None,
        )
        resources.append(resource.add_map(shout[transform]) if transform else resource)
    into_postgresql = target.startswith("postgresql")
    destination = dlt.destinations.postgres if into_postgresql else dlt.destinations.sqlalchemy
    pipeline = dlt.pipeline(
        "peer", "pipelines", destination=destination(target), dataset_name="main"
    )
    pipeline.run(resources, write_disposition=mode, loader_file_format="parquet")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
