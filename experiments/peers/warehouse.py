"""Times dimension loads beside hand-written SQL, and lookups by nearness and address beside plain ones."""

import argparse
import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
from compare import interval

TYPE_2 = "--key id --columns name,city --history name,city --effective day --type day=date --sequence sk"
DIMENSION = "sk {key} PRIMARY KEY, id bigint, name text, city text, valid_from date, valid_to date"
INDEX = "CREATE UNIQUE INDEX versions ON dim (id, valid_from)"
CONTENTS = "SELECT count(*), count(valid_to), sum(id * length(city)) FROM dim"

# Both take each key to come once, and write no flagged rows. Sorting by key lets them walk the index in order.
SQLITE_LOAD = """
PRAGMA cache_size = -2000000; PRAGMA temp_store = MEMORY; BEGIN IMMEDIATE;
CREATE TEMP TABLE s (id INTEGER, name TEXT, city TEXT, day TEXT);
.import --csv --skip 1 --schema temp changes.csv s
CREATE TEMP TABLE c AS SELECT s.*, d.sk FROM (SELECT * FROM s ORDER BY id LIMIT -1) s
  LEFT JOIN dim d ON d.id = s.id AND d.valid_to IS NULL WHERE d.city IS NOT s.city OR d.name IS NOT s.name;
UPDATE dim SET valid_to = c.day FROM c WHERE dim.sk = c.sk;
INSERT INTO dim (id, name, city, valid_from) SELECT id, name, city, day FROM c;
COMMIT;
"""
POSTGRES_LOAD = r"""
BEGIN; SET LOCAL work_mem = '1GB'; SET LOCAL temp_buffers = '1GB';
CREATE TEMP TABLE s (id bigint, name text, city text, day date);
\copy s FROM changes.csv CSV HEADER
ANALYZE s;
CREATE TEMP TABLE c AS SELECT s.*, d.sk FROM s LEFT JOIN dim d ON d.id = s.id AND d.valid_to IS NULL
  WHERE (d.name, d.city) IS DISTINCT FROM (s.name, s.city) ORDER BY id;
ANALYZE c;
UPDATE dim SET valid_to = c.day FROM c WHERE dim.sk = c.sk;
INSERT INTO dim SELECT (SELECT max(sk) FROM dim) + row_number() OVER (), id, name, city, day FROM c;
COMMIT;
"""


@dataclass
class Case:
    name: str
    ours: str
    other: str
    target: str
    """For the other command's time over ours."""
    meets: Callable[[float], bool] = field(default=lambda _: True)
    reset: str = "true"
    answer: str = "true"
    """Prints the same after either command."""


def shell(command: str) -> str:
    return subprocess.run(["bash", "-ec", command], check=True, stdout=subprocess.PIPE, text=True).stdout


def write(name: str, query: str) -> None:
    if not Path(name).exists():
        duckdb.sql(f"COPY ({query}) TO '{name}'")


def members(rows: int) -> str:
    """Surrogate keys are in the order of arrival, which is not that of the keys."""
    return (
        f"SELECT i + 1 AS sk, i * 7919 % {rows} AS id, 'name ' || id AS name, 'city ' || id % 5000 AS city, "
        f"DATE '2020-01-01' AS valid_from, NULL::DATE AS valid_to FROM range({rows}) t(i)"
    )


def changes(count: int, rows: int) -> str:
    """Eight in ten are new versions, one is a new key, and one changes nothing."""
    return (
        f"SELECT i * 104729 % {rows} + (i % 10 = 0)::INT * {rows} AS id, 'name ' || id AS name, "
        f"CASE WHEN i % 10 = 1 THEN 'city ' ELSE 'new city ' END || id % 5000 AS city, DATE '2026-01-05' AS day "
        f"FROM range({count}) t(i)"
    )


def sqlite_dimension(name: str, rows: int) -> None:
    write(f"{name}.csv", members(rows))
    if not Path(f"{name}.db").exists():
        create = f"CREATE TABLE dim ({DIMENSION.format(key='INTEGER')})"
        steps = [create, f".import --csv --skip 1 {name}.csv dim", "UPDATE dim SET valid_to = NULL", INDEX, "VACUUM"]
        subprocess.run(["sqlite3", f"{name}.db", *steps], check=True)


def upsert(source: str, database: str) -> str:
    return f"lookaside upsert {source} {TYPE_2} --target {database} --target-table dim -q -o out.csv"


def in_sqlite(rows: int) -> Case:
    sqlite_dimension("large", rows)
    write("changes.csv", changes(rows // 10, rows))
    Path("sqlite.sql").write_text(SQLITE_LOAD)
    return Case(
        "Type 2 load of a tenth, beside SQL in SQLite",
        upsert("changes.csv", "sqlite:d.db"),
        "sqlite3 -bail d.db < sqlite.sql",
        "At least 2",
        lambda ratio: ratio >= 2,
        reset="cp large.db d.db; sync",
        answer=f"sqlite3 d.db '{CONTENTS}'",
    )


def in_postgres(rows: int) -> Case:
    server = os.environ["POSTGRES_URL"]
    write("large.csv", members(rows))
    write("changes.csv", changes(rows // 10, rows))
    Path("postgres.sql").write_text(POSTGRES_LOAD)
    psql = f"psql -XqAt -v ON_ERROR_STOP=1 {server}"
    shell(f"{psql}/postgres -c 'DROP DATABASE IF EXISTS start' -c 'CREATE DATABASE start'")
    load = f"-c 'CREATE TABLE dim ({DIMENSION.format(key='bigint')})' -c '\\copy dim FROM large.csv CSV HEADER'"
    shell(f"{psql}/start {load} -c '{INDEX}' -c 'VACUUM ANALYZE'")
    copy = "-c 'DROP DATABASE IF EXISTS d' -c 'CREATE DATABASE d TEMPLATE start STRATEGY FILE_COPY' -c CHECKPOINT"
    return Case(
        "The same in PostgreSQL",
        upsert("changes.csv", f"{server}/d"),
        f"{psql}/d -f postgres.sql",
        "None",
        reset=f"{psql}/postgres {copy}",
        answer=f"{psql}/d -c '{CONTENTS}'",
    )


def few_changes(rows: int) -> Case:
    for name, size in [("half", rows // 2), ("small", rows // 200)]:
        sqlite_dimension(name, size)
        write(f"few-{name}.csv", changes(100, size))
    return Case(
        "100 changes, beside a target a hundredth as large",
        upsert("few-half.csv", "sqlite:d.db"),
        upsert("few-small.csv", "sqlite:e.db"),
        "At least 0.5",
        lambda ratio: ratio >= 0.5,
        reset="cp half.db d.db; cp small.db e.db; sync",
    )


def beside_equality(name: str, condition: str, equality: str) -> Case:
    join = "lookaside join probes.csv places.csv --return v -q -o out.csv --on"
    return Case(name, f"{join} {condition}", f"{join} {equality}", "At least 0.33", lambda ratio: ratio >= 1 / 3)


def write_places(count: int) -> None:
    """A table of times and of /24 blocks, a tenth of which lie in wider ones, and as many probes."""

    def address(number: str, last: str) -> str:
        return f"concat_ws('.', 1 + {number} // 65536, {number} // 256 % 256, {number} % 256, {last})"

    block = f"CASE WHEN n % 10 = 0 THEN {address('(n // 2 * 2)', '0')} || '/23' ELSE {address('n', '0')} || '/24' END"
    numbers = f"(SELECT i * 7919 % {count} AS n FROM range({count}) t(i))"
    write("places.csv", f"SELECT n * 10 AS t, {block} AS network, {address('n', '7')} AS ip, n AS v FROM {numbers}")
    numbers = f"(SELECT hash(i) % {count} AS n, i FROM range({count}) t(i))"
    write("probes.csv", f"SELECT n * 10 AS t, n * 10 + i % 10 AS about, {address('n', '7')} AS ip FROM {numbers}")


def near(rows: int) -> Case:
    write_places(rows // 10)
    return beside_equality("near, beside an equality", "'about near t' --type t=int", "t --type t=int")


def within(rows: int) -> Case:
    write_places(rows // 10)
    return beside_equality("within, beside an equality", "'ip within network'", "ip --type ip=ip")


CASES = {"sqlite": in_sqlite, "postgres": in_postgres, "few": few_changes, "near": near, "within": within}


def run(case: Case, rounds: int) -> dict[str, object]:
    seconds: dict[str, list[float]] = {case.ours: [], case.other: []}
    answers = set()
    for number in range(rounds):
        for command in random.Random(number).sample(list(seconds), 2):
            shell(case.reset)
            started = time.perf_counter()
            shell(command)
            seconds[command].append(time.perf_counter() - started)
            answers.add(shell(case.answer))
            Path("out.csv").unlink(missing_ok=True)
    if len(answers) > 1:
        raise SystemExit(f"{case.name}: the answers differ: {answers}")
    ours, other = seconds.values()
    ratios = [theirs / own for own, theirs in zip(ours, other, strict=True)]
    low, high = interval(ratios) or [min(ratios), max(ratios)]
    verdict = "" if case.target == "None" else ", met" if case.meets(low) else ", **missed**"
    times = " | ".join(f"{statistics.median(own):.3g} s" for own in (ours, other))
    row = f"| {case.name} | {times} | {statistics.median(ratios):.2f} ({low:.2f} to {high:.2f}) | {case.target}{verdict} |"
    return {"row": row, "ours": ours, "other": other}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the inputs, which are kept")
    parser.add_argument("--out", type=Path, required=True, help="a folder for warehouse.json and warehouse.md")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    options = parser.parse_args()
    out, work = options.out.resolve(), options.work.resolve() / f"warehouse-{options.rows}"
    for folder in (out, work):
        folder.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    duckdb.sql("SET enable_progress_bar = false")
    os.environ["LOOKASIDE_CACHE_DIR"] = "caches"
    raw = out / "warehouse.json"
    results = json.loads(raw.read_text())["cases"] if raw.exists() else {}
    for name in options.only:
        results[name] = run(CASES[name](options.rows), options.rounds)
        print(results[name]["row"], flush=True)
        versions = {"sqlite3": shell("sqlite3 --version").split()[0], "psql": shell("psql --version").split()[2]}
        raw.write_text(json.dumps({"rows": options.rows, "versions": versions, "cases": results}) + "\n")
        head = "| Work | Lookaside | The other | Its time / ours (95% interval) | Target |\n|---|---|---|---|---|\n"
        (out / "warehouse.md").write_text(head + "".join(results[own]["row"] + "\n" for own in CASES if own in results))


if __name__ == "__main__":
    main()
