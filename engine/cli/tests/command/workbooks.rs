//! Workbooks, against openpyxl, xlrd and odfpy.

use crate::scratch::{Scratch, setting};

/// Compares every sheet's values, without a header, and prints how many there were.
const EVERY_SHEET: &str = r#"
import csv, datetime, glob, subprocess, sys, warnings, openpyxl, pandas
warnings.simplefilter("ignore")
def text(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="milliseconds").removesuffix(".000")
    if isinstance(value, datetime.time):
        return value.isoformat(timespec="milliseconds").removesuffix(".000")
    if isinstance(value, datetime.timedelta):
        seconds = round(value.total_seconds())
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return openpyxl.utils.escape.unescape(str(value))
def values(rows):
    kept = [[text(value).removesuffix("T00:00:00") for value in row if value not in (None, "")] for row in rows]
    return [row for row in kept if row]
for path in sorted(glob.glob(sys.argv[1] + "/workbooks/*.[xo][ld]s*")):
    if "pass_protected" in path:
        continue
    if path.endswith("xlsx"):
        sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path, data_only=True).worksheets}
    else:
        frames = pandas.read_excel(path, None, header=None, dtype=object, keep_default_na=False)
        sheets = {name: frame.values.tolist() for name, frame in frames.items()}
    for name, rows in sheets.items():
        expected = values([[None if value in openpyxl.cell.cell.ERROR_CODES else value for value in row] for row in rows])
        open("job.toml", "w").write(f"source = '{path}'\nsheet = '{name}'\nno-header = true\nnull = {list(openpyxl.cell.cell.ERROR_CODES)}")
        done = subprocess.run(["lookaside", "run", "job.toml", "-q", "-o", "o.csv"], capture_output=True, text=True)
        if done.returncode:
            assert not expected and ("is empty" in done.stderr or "no sheet" in done.stderr), (path, name, done.stderr)
            continue
        ours = values(list(csv.reader(open("o.csv", newline="")))[1:])
        if path.endswith("date.ods"):
            # pandas reads a time there as it is shown, with two decimals.
            assert ours[3][0] == "10:10:10.123456"
            ours[3][0] = "10:10:10.120"
        if path.endswith("date.xls"):
            # xlrd has no lengths of time, and takes this one for a day in 1900.
            assert ours[2][0] == "255:10:10"
            ours[2][0] = "1900-01-10T15:10:10"
        if path.endswith(("encoded_entities.xlsx", "whitespace_trim.xlsx")):
            # openpyxl also keeps the space around text that the file does not mark with xml:space="preserve".
            assert name not in ("inlineStr", "SharedStrings") or ["line1\nline2", "  line1\nline2  "] in ours
            ours, expected = (values([map(str.strip, row) for row in rows]) for rows in (ours, expected))
        assert ours == expected, (path, name, ours, expected)
        print(sum(map(len, ours)))
"#;

const AS_PEOPLE_KEEP_ONE: &str = "
    import datetime as d, openpyxl
    book = openpyxl.Workbook(); notes = book.active; notes.title = 'Notes'; notes['A1'] = 'Ask before editing'
    old = book.create_sheet('Old'); old.append(['code', 'name']); old.append(['007', 'stale']); old.sheet_state = 'hidden'
    sheet = book.create_sheet('Stores'); sheet['B1'] = 'Stores, 2026'; sheet.merge_cells('B1:E1')
    rows = [[], ['Code', 'name', 'zip', 'opened', 'area', 'margin'], ['007', 'Oslo', 150, d.date(2020, 1, 31), 12.5, '#DIV/0!'], [], [12, 'Rome', 118, d.datetime(2021, 2, 3), 30.0, 0.25]]
    for row in rows: sheet.append([None] + row)
    for cell in sheet['D'][3:]: cell.number_format = '00000'
    book.save('t.xlsx')";

#[test]
fn every_public_workbook_reads_as_another_reader_reads_it() {
    let Some(data) = setting("LOOKASIDE_TEST_DATA") else { return };
    let scratch = Scratch::with(&[("program.py", EVERY_SHEET), ("s.csv", "k\n1\n")]);
    let counts = scratch.shell(&format!("python3 program.py {data}")).ok();
    // That is how many sheets pandas finds a value in.
    assert_eq!(counts.lines().count(), 22, "{counts}");
    scratch.run(&format!("join s.csv {data}/workbooks/pass_protected.xlsx --on k")).says(1, &["password"]);
}

#[test]
fn a_workbook_as_people_keep_one_gives_its_table() {
    let scratch = Scratch::with(&[("s.csv", "code\n007\n12\n7\n")]);
    scratch.python(AS_PEOPLE_KEEP_ONE);
    let join = "join s.csv t.xlsx --on code";
    assert_eq!(
        scratch.run(&format!("{join} --return name,zip,opened,area")).ok(),
        "code,name,zip,opened,area\n007,Oslo,00150,2020-01-31,12.5\n12,Rome,00118,2021-02-03,30\n7,,,,\n"
    );
    scratch.run(join).says(1, &["sheet \"Stores\", row 4", "\"margin\"", "#DIV/0!"]);
    scratch.run(&format!("{join} --null '#DIV/0!' -o o.parquet")).ok();
    assert_eq!(
        scratch.python("print(*pq.read_schema('o.parquet').types)"),
        "string string string date32[day] double double\n"
    );
    assert_eq!(scratch.run(&format!("{join} --sheet old")).ok(), "code,name\n007,stale\n12,\n7,\n");
    scratch.run(&format!("{join} --sheet New")).says(2, &["\"Notes\", \"Old\", \"Stores\""]);
    scratch.run("join s.csv t.xlsx --on code=id").says(2, &["no sheet", "--lookup-sheet"]);
    scratch.run(&format!("{join} -o o.xlsx")).says(2, &["cannot be written"]);
    scratch.shell("cp s.csv fake.xlsx; lookaside join s.csv fake.xlsx --on code").says(1, &["is no workbook"]);
}

#[test]
fn a_folder_of_workbooks_keeps_the_zeros_of_every_format_of_codes() {
    let scratch = Scratch::with(&[("t.csv", "k\n1\n"), ("in/~$0.xlsx", "lock")]);
    scratch.python(
        r##"import openpyxl
        openpyxl.Workbook().save('in/empty.xlsx')
        codes = ['00000;@', '00000_)', '[$-409]00000', '"C-0"0000', '000-00-0000', '00.00', '#,#00']
        books = [openpyxl.Workbook() for _ in codes]
        for book in books: book.active.append(['k', 'code']); book.active.append([1, 501])
        for n, book in enumerate(books): book.active['B2'].number_format = codes[n]; book.save(f'in/{n}.xlsx')"##,
    );
    assert_eq!(
        scratch.run("join in t.csv --on k --select code --source-type code=text").ok(),
        "code\n00501\n00501\n00501\n0501\n000000501\n501\n501\n"
    );
}

#[test]
fn a_workbook_that_is_too_large_is_refused_inside_the_limit() {
    let scratch = Scratch::with(&[("s.csv", "k\n1\n")]);
    scratch.python(
        "import openpyxl
         book = openpyxl.Workbook(write_only=True); sheet = book.create_sheet(); sheet.append(['k', 'v'])
         for row in range(4000): sheet.append([row, str(row) * 3000])
         book.save('t.xlsx')",
    );
    let join = "command time -q -o peak -f %M lookaside join s.csv t.xlsx --on k -o /dev/null --memory";
    scratch.shell(&format!("{join} 32MiB")).says(2, &["t.xlsx needs at least", "--memory"]);
    assert!(scratch.read("peak").trim().parse::<usize>().unwrap() <= 32 << 10);
    scratch.shell(&format!("{join} 400MiB")).says(0, &["1 hit"]);
}
