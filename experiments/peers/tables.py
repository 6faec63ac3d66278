"""The benchmark's inputs, made by DuckDB from hashes, so that they are the same on every machine."""

import gzip
from pathlib import Path

import duckdb

LOOKUP = """SELECT 7 * i + 3 AS key, 'name-' || lpad(i::VARCHAR, 13, '0') AS name, md5(i::VARCHAR) AS hex,
    ((hash(i) % 10000000) / 100)::DECIMAL(9, 2) AS amount FROM range({rows}) t(i) ORDER BY hash(i + 7)"""
SOURCE = """SELECT i AS n, (7 * ({pick}) + 3)::BIGINT AS key, (hash(i) % 1000)::INT AS small,
    DATE '2020-01-01' + (hash(i + 1) % 1500)::INT AS day FROM range({rows}) t(i)"""


def source(rows: int, keys: float) -> str:
    return SOURCE.format(rows=rows, pick=f"hash(i + 2) % {int(keys)}")


def queries(large: int) -> dict[str, str]:
    """File names with their contents. The shapes have a fifth of the large join's rows."""
    shape, tenth = large // 5, large // 10
    lookup, probes = LOOKUP.format(rows=shape), source(shape, shape * 1.1)
    url = "'https://example.org/catalogue/products/by-number/' || key AS key"
    pair = "'r' || key % 97 AS region, key // 97 AS key"
    padding = ", ".join(f"md5((key + {n})::VARCHAR) AS p{n}" for n in range(40))
    return {
        "t.csv": LOOKUP.format(rows=large),
        "s.csv": source(large, large * 1.1),
        "t.parquet": LOOKUP.format(rows=large),
        "s.parquet": source(large, large * 1.1),
        "t-tenth.csv": LOOKUP.format(rows=tenth),
        "s-tenth.csv": source(tenth, tenth * 1.1),
        "s-few.csv": source(large // 100, large * 1.1),
        "t-asof.csv": f"SELECT i % 1000 AS key, i * 10 AS t, 'v' || i AS name FROM range({tenth}) t(i) ORDER BY hash(i)",
        "s-asof.csv": f"SELECT i AS n, hash(i) % 1000 AS key, hash(i + 1) % {large} AS t FROM range({large}) t(i)",
        "changes.csv": f"SELECT key, name, md5(hex) AS hex, amount FROM ({LOOKUP.format(rows=large * 11 // 10)}) "
        "WHERE hash(key) % 11 = 0 ORDER BY hash(key + 1)",
        "t-plain.csv": lookup,
        "t-plain.parquet": lookup,
        "t-plain.csv.gz": lookup,
        "t-plain.jsonl": lookup,
        "s-plain.csv.gz": probes,
        "s-plain.jsonl": probes,
        "t-long.csv": f"SELECT * REPLACE ({url}) FROM ({lookup})",
        "s-long.csv": f"SELECT * REPLACE ({url}) FROM ({probes})",
        "t-pair.csv": f"SELECT {pair}, * EXCLUDE key FROM ({lookup})",
        "s-pair.csv": f"SELECT n, {pair}, small, day FROM ({probes})",
        "s-skew.csv": SOURCE.format(rows=shape, pick=f"floor(pow({shape}, hash(i) % 1000000 / 1e6))"),
        "s-miss.csv": source(shape, shape * 10),
        "t-quoted.csv": f"""SELECT * REPLACE ('"' || name || '", inc' AS name) FROM ({lookup})""",
        "s-quoted.csv": f"SELECT * REPLACE (small || ',' || n AS small) FROM ({probes})",
        "s-wide.csv": f"SELECT *, {padding} FROM ({source(shape // 10, shape * 1.1)})",
        "s-plain.csv": probes,
        "t-small.csv": "SELECT i AS small, md5(i::VARCHAR)[:8] AS small_name FROM range(1000) t(i)",
        "t-day.csv": "SELECT DATE '2020-01-01' + i::INT AS day, dayname(day) AS day_name FROM range(1500) t(i)",
        "t-ten.csv": LOOKUP.format(rows=10),
        "s-ten.csv": source(10, 11),
    }


def generate(folder: Path, large: int) -> None:
    for name, query in queries(large).items():
        if not (folder / name).exists():
            options = " (FORMAT json)" if name.endswith("jsonl") else ""
            duckdb.sql(f"SET enable_progress_bar = false; COPY ({query}) TO '{folder / name}'{options}")
    generate_folders(folder, large // 5)
    if not (folder / "t-book.xlsx").exists():
        duckdb.sql(LOOKUP.format(rows=large // 50)).pl().write_excel(folder / "t-book.xlsx", autofilter=False)


def generate_folders(folder: Path, rows: int) -> None:
    """The source of the plain shape, cut into files."""
    for name, extension, count in [("s-gzip", "csv.gz", 50), ("s-set", "parquet", 50), ("s-many", "csv", 10_000)]:
        if (folder / name).exists():
            continue
        (folder / name).mkdir()
        whole, each = duckdb.sql(source(rows, rows * 1.1)).pl(), rows // count
        for number in range(count):
            part, path = whole.slice(number * each, each), folder / name / f"{number:05}.{extension}"
            if extension == "parquet":
                part.write_parquet(path, compression="snappy")
            else:
                text = part.write_csv().encode()
                path.write_bytes(gzip.compress(text, 6) if extension == "csv.gz" else text)
