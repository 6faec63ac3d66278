"""Writes and reads tables of one typed column without Lookaside: with pyarrow, psql, and Python's own modules.

Each line of standard input is a request in JSON, and gets one line in answer. Values are given as text.
"""

import csv
import datetime as dt
import io
import ipaddress
import json
import re
import sqlite3
import struct
import subprocess
import sys
import uuid
from contextlib import closing
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

EPOCH = dt.datetime(1970, 1, 1)
# Each type in Arrow, PostgreSQL and SQLite.
TYPES = {
    "bool": (pa.bool_(), "boolean", "BOOLEAN"),
    "int": (pa.int64(), "bigint", "INTEGER"),
    "unsigned": (pa.uint64(), "numeric(20)", "TEXT"),
    "decimal": (pa.decimal128(38, 10), "numeric(38,10)", "TEXT"),
    "float": (pa.float64(), "float8", "REAL"),
    "float32": (pa.float32(), "real", "REAL"),
    "text": (pa.string(), "text", "TEXT"),
    "binary": (pa.binary(), "bytea", "BLOB"),
    "date": (pa.date32(), "date", "DATE"),
    "timestamp": (pa.timestamp("us"), "timestamp", "DATETIME"),
    "nanoseconds": (pa.timestamp("ns"), "timestamp", "DATETIME"),
    "instant": (pa.timestamp("us", "Asia/Tokyo"), "timestamptz", "DATETIME"),
    "time": (pa.time64("us"), "time", "TIME"),
    "uuid": (pa.uuid(), "uuid", "TEXT"),
    "ip": (pa.string(), "inet", "TEXT"),
}
UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
NUMBERS = ("int", "unsigned", "decimal", "float", "float32")


def nanoseconds(text: str) -> tuple[int, bool]:
    """Since 1970 or midnight, and whether the text has an offset."""
    parts = re.fullmatch(r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[-+][\d:]+)?", text)
    assert parts, text
    day, time, fraction, offset = parts.groups()
    moment = dt.datetime.fromisoformat(f"{day or '1970-01-01'}T{time}{offset or ''}")
    since = moment.replace(tzinfo=None) - EPOCH - (moment.utcoffset() or dt.timedelta())
    return since // dt.timedelta(seconds=1) * 10**9 + int((fraction or "").ljust(9, "0")), bool(offset)


def canonical(kind: str, value: Any) -> Any:  # noqa: ANN401
    """One form for all the ways in which a value may be given or stored."""
    if value is None or kind == "text" or isinstance(value, tuple):
        return value
    match kind:
        case "bool":
            return {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}[str(value).lower()]
        case "int" | "unsigned" | "decimal":
            assert not isinstance(value, float), value
            return Decimal(value)
        case "float":
            return repr(float(value) + 0.0)
        case "float32":
            return repr(struct.unpack("f", struct.pack("f", float(value)))[0] + 0.0)
        case "binary":
            return value if isinstance(value, bytes) else bytes.fromhex(value.removeprefix("\\x"))
        case "date":
            return dt.date.fromisoformat(str(value))
        case "uuid":
            return uuid.UUID(str(value))
        case "ip":
            return ipaddress.ip_address(value)
    return nanoseconds(value)


def arrow_array(kind: str, values: list[str | None]) -> pa.Array:
    arrow_type = TYPES[kind][0]

    def native(text: str) -> Any:  # noqa: ANN401
        value = canonical(kind, text)
        match kind:
            case "int" | "unsigned":
                return int(value)
            case "float" | "float32":
                return float(text)
            case "uuid":
                return value.bytes
            case "ip":
                return text
        return value[0] // UNITS[arrow_type.unit] if isinstance(value, tuple) else value

    return pa.array([None if text is None else native(text) for text in values], arrow_type)


def psql(url: str, script: str) -> str:
    command = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url]
    return subprocess.run(command, input=script.encode(), stdout=subprocess.PIPE, check=True).stdout.decode()


def quoted(text: str | None) -> str:
    return "" if text is None else '"' + text.replace('"', '""') + '"'


def json_value(kind: str, text: str | None) -> str:
    is_bare = text is not None and (kind == "bool" or (kind in NUMBERS and text[-1].isdigit()))
    return str(text) if is_bare else json.dumps(text)


def sqlite_value(kind: str, text: str | None) -> Any:  # noqa: ANN401
    if text is None or kind not in ("bool", "int", "float", "binary"):
        return text
    return float(text) if kind == "float" else int(text) if kind == "int" else canonical(kind, text)


def write(place: str, table: str, kind: str, rows: list[tuple[int, str | None]]) -> None:
    """Makes a table with the columns id and v."""
    if place.startswith("postgres:"):
        prefix = "\\x" if kind == "binary" else ""
        cells = [f"({n}, {'NULL' if v is None else f'$text${prefix}{v}$text$'})" for n, v in rows]
        create = f"CREATE TABLE {table} (id int, v {TYPES[kind][1]}); CREATE INDEX ON {table} (v)"
        psql(place, f"{create}; INSERT INTO {table} VALUES {', '.join(cells)};")
    elif place.startswith("sqlite:"):
        with closing(sqlite3.connect(place.removeprefix("sqlite:"))) as database, database:
            database.execute(f"CREATE TABLE {table} (id INTEGER, v {TYPES[kind][2]})")
            database.execute(f"CREATE INDEX {table}_v ON {table} (v)")
            database.executemany(f"INSERT INTO {table} VALUES (?, ?)", [(n, sqlite_value(kind, v)) for n, v in rows])
    elif place.endswith((".csv", ".jsonl")):
        with open(place, "w", newline="", encoding="utf-8") as file:
            if place.endswith(".csv"):
                file.writelines(["id,v\n", *(f"{n},{quoted(v)}\n" for n, v in rows)])
            else:
                file.writelines(f'{{"id":{n},"v":{json_value(kind, v)}}}\n' for n, v in rows)
    else:
        arrow = pa.table({"id": [n for n, _ in rows], "v": arrow_array(kind, [v for _, v in rows])})
        if place.endswith(".parquet"):
            pq.write_table(arrow, place)
        else:
            with pa.ipc.new_file(place, arrow.schema) as writer:
                writer.write_table(arrow)


def read(place: str, table: str, column: str) -> list[Any]:
    """A column's values, in the order of the ids."""
    ordered = f"FROM {table} ORDER BY CAST(id AS integer)"
    if place.startswith("postgres:"):
        texts = f"array_agg(CASE WHEN {column} IS NOT NULL THEN concat({column}) END ORDER BY id::int)"
        return list(json.loads(psql(place, f"SET TimeZone = UTC; SELECT to_json({texts}) FROM {table};")))
    if place.startswith("sqlite:"):
        with closing(sqlite3.connect(place.removeprefix("sqlite:"))) as database:
            return [row[0] for row in database.execute(f"SELECT {column} {ordered}")]
    if place.endswith((".csv", ".jsonl")):
        with open(place, newline="", encoding="utf-8") as file:
            text = file.read()
        if place.endswith(".csv"):
            return [row[column] or None for row in csv.DictReader(io.StringIO(text, newline=""))]
        return [json.loads(line, parse_float=Decimal)[column] for line in text.split("\n") if line]
    arrow = pq.read_table(place) if place.endswith(".parquet") else pa.ipc.open_file(place).read_all()
    values = arrow[column].take(sorted(range(len(arrow)), key=lambda row: int(arrow["id"][row].as_py())))
    if pa.types.is_timestamp(values.type) or pa.types.is_time64(values.type):
        is_zoned = getattr(values.type, "tz", None) is not None
        counts = values.cast(pa.int64()).to_pylist()
        return [None if count is None else (count * UNITS[values.type.unit], is_zoned) for count in counts]
    return list(values.to_pylist())


def answer(request: dict[str, Any]) -> list[str]:
    """The differences, for a request to check a column."""
    place, table, kind, rows = request["place"], request["table"], request["type"], request["rows"]
    if "column" not in request:
        write(place, table, kind, rows)
        return []
    pairs = zip(rows, read(place, table, request["column"]), strict=True)
    return [
        f"{given!r} is {found!r}" for (_, given), found in pairs if canonical(kind, given) != canonical(kind, found)
    ]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)
