"""Runs one rival on one task, and prints the seconds that it took without Python's start-up and imports."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

Task = dict[str, Any]


def with_duckdb(task: Task) -> Callable[[], object]:
    import duckdb

    def scan(name: str) -> str:
        return f"read_csv('{name}', all_varchar = true)" if task.get("text") else f"'{name}'"

    def run() -> None:
        connection = duckdb.connect(task.get("stored", ":memory:"), read_only="stored" in task)
        connection.sql("SET enable_progress_bar = false")
        on = [f"s.{key} = t.{key}" for key in task["on"]] + ["s.t >= t.t"] * ("asof" in task)
        table = "t" if "stored" in task else scan(task["table"])
        columns = ", ".join(f"t.{name}" for name in task["returned"])
        # A source without a row number is left in any order, which favours DuckDB.
        order = "" if "memory" in task or task.get("text") else "ORDER BY s.n"
        if "memory" in task:
            connection.sql(f"SET memory_limit = '{task['memory']}'; SET preserve_insertion_order = false")
        join = f"{'ASOF' * ('asof' in task)} LEFT JOIN {table} t ON {' AND '.join(on)}"
        connection.sql(f"COPY (SELECT s.*, {columns} FROM {scan(task['source'])} s {join} {order}) TO '{task['out']}'")

    return run


def with_polars(task: Task) -> Callable[[], object]:
    import polars as pl

    def scan(name: str) -> pl.LazyFrame:
        if name.endswith("parquet"):
            return pl.scan_parquet(name)
        return pl.scan_ndjson(name) if name.endswith("jsonl") else pl.scan_csv(name, infer_schema=not task.get("text"))

    def run() -> None:
        source, table = scan(task["source"]), scan(task["table"])
        if "asof" in task:
            joined = (
                source.sort("t").join_asof(table.sort("t"), on="t", by=task["on"], check_sortedness=False).sort("n")
            )
        else:
            joined = source.join(
                table.select(task["on"] + task["returned"]), on=task["on"], how="left", maintain_order="left"
            )
        if task["out"].endswith("parquet"):
            joined.sink_parquet(task["out"], compression="snappy")
        else:
            joined.sink_csv(task["out"])

    return run


def with_sqlite(task: Task) -> Callable[[], object]:
    """One prepared statement in one transaction. It writes no flagged rows, which favours SQLite."""
    import csv
    import sqlite3

    with open(task["source"], newline="") as file:
        rows = [(int(key), *rest) for key, *rest in list(csv.reader(file))[1:]]

    def run() -> None:
        with sqlite3.connect(task["stored"]) as connection:
            connection.execute("PRAGMA cache_size = -4000000")
            changes = "name = excluded.name, hex = excluded.hex, amount = excluded.amount"
            connection.executemany(f"INSERT INTO t VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET {changes}", rows)

    return run


if __name__ == "__main__":
    work = {"duckdb": with_duckdb, "polars": with_polars, "sqlite": with_sqlite}[sys.argv[1]](json.loads(sys.argv[2]))
    started = time.perf_counter()
    work()
    print(json.dumps({"seconds": time.perf_counter() - started}))
