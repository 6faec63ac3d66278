"""Runs one rival on one task, and prints the seconds that it took without Python's start-up and imports."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

Task = dict[str, Any]


def fetcher(table: str) -> Callable[[], Any] | None:
    """Reads a database's table straight into Arrow, through its ADBC driver."""
    if not table.startswith(("sqlite:", "postgres:")):
        return None
    driver = importlib.import_module(f"adbc_driver_{'sqlite' if table.startswith('sqlite') else 'postgresql'}.dbapi")
    importlib.import_module("pyarrow.dataset")

    def fetch() -> object:
        with driver.connect(table.removeprefix("sqlite:")) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT * FROM t")
            return cursor.fetch_arrow_table()

    return fetch


def with_duckdb(task: Task) -> Callable[[], object]:
    import duckdb

    fetch = fetcher(task["table"])

    def scan(name: str) -> str:
        return f"read_csv('{name}', all_varchar = true)" if task.get("text") else f"'{name}'"

    def run() -> None:
        connection = duckdb.connect(task.get("stored", ":memory:"), read_only="stored" in task)
        connection.sql("SET enable_progress_bar = false")
        on = [f"s.{key} = t.{key}" for key in task["on"]] + ["s.t >= t.t"] * ("asof" in task)
        table = "t" if "stored" in task else scan(task["table"])
        if fetch:
            table = "fetched"
            connection.register(table, fetch())
        columns = ", ".join(
            [f"t.{name}" for name in task["returned"]] + [f"{key}_name" for key in task.get("also", [])]
        )
        # A source without a row number is left in any order, which favours DuckDB.
        order = "" if "memory" in task or task.get("text") else "ORDER BY s.n"
        if "memory" in task:
            connection.sql(f"SET memory_limit = '{task['memory']}'; SET preserve_insertion_order = false")
        join = f"{'ASOF' * ('asof' in task)} LEFT JOIN {table} t ON {' AND '.join(on)}"
        join += "".join(f" LEFT JOIN 't-{key}.csv' t_{key} ON s.{key} = t_{key}.{key}" for key in task.get("also", []))
        connection.sql(f"COPY (SELECT s.*, {columns} FROM {scan(task['source'])} s {join} {order}) TO '{task['out']}'")

    return run


def with_polars(task: Task) -> Callable[[], object]:
    import polars as pl

    if task["table"].endswith("xlsx"):
        importlib.import_module("fastexcel")
    fetch = fetcher(task["table"])

    def scan(name: str) -> pl.LazyFrame:
        if name.endswith("xlsx"):
            return pl.read_excel(name, engine="calamine").lazy()
        if name.endswith("parquet"):
            return pl.scan_parquet(name)
        return pl.scan_ndjson(name) if name.endswith("jsonl") else pl.scan_csv(name, infer_schema=not task.get("text"))

    def run() -> None:
        source, table = scan(task["source"]), pl.DataFrame(fetch()).lazy() if fetch else scan(task["table"])
        if "asof" in task:
            joined = (
                source.sort("t").join_asof(table.sort("t"), on="t", by=task["on"], check_sortedness=False).sort("n")
            )
        else:
            joined = source.join(
                table.select(task["on"] + task["returned"]), on=task["on"], how="left", maintain_order="left"
            )
        for key in task.get("also", []):
            joined = joined.join(scan(f"t-{key}.csv"), on=key, how="left", maintain_order="left")
        if task["out"].endswith("parquet"):
            joined.sink_parquet(task["out"], compression="snappy")
        else:
            joined.sink_csv(task["out"])

    return run


if __name__ == "__main__":
    work = {"duckdb": with_duckdb, "polars": with_polars}[sys.argv[1]](json.loads(sys.argv[2]))
    started = time.perf_counter()
    work()
    print(json.dumps({"seconds": time.perf_counter() - started}))
