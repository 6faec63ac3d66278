// Every number and figure comes from the results folder. Build with scripts/paper.
#let results = sys.inputs.at("results", default: "/results/full")
#let manifest = json(results + "/manifest.json")
#let verdicts = json(results + "/verdicts.json")
#let trials = csv(results + "/trials.csv", row-type: dictionary)
#let peers = json("/results/peers.json")
#let second(id) = json("/results/second/verdicts.json").find(v => v.claim == id and v.engine == "classic")
#let machine = manifest.machine

#let num(x) = if x == none { "–" } else if x == 0 { "0" } else {
  str(calc.round(x, digits: calc.max(0, 2 - calc.floor(calc.log(calc.abs(x))))))
}
#let span(ends) = if ends == none { "" } else [(#num(ends.at(0))–#num(ends.at(1)))]
#let rule(id) = manifest.experiments.map(e => e.claim).flatten().find(c => c.id == id)
#let of(id, engine: "tuned") = verdicts.find(v => v.claim == id and v.engine == engine)
#let ratio(id, engine: "tuned") = [#num(of(id, engine: engine).ratio) #span(of(id, engine: engine).interval)]
#let word(id, engine: "tuned") = emph(of(id, engine: engine).verdict)
#let evidence(id, engine: "tuned") = of(id, engine: engine).evidence
#let is-folklore(v) = v.claim.match(regex("^C\d+$")) != none
#let is-decided(v) = v.verdict in ("holds", "conditional", "refuted")
#let ids = verdicts.filter(is-folklore).map(v => v.claim).dedup()
#let judged(id) = verdicts.filter(v => v.claim == id)
#let decided = ids.filter(id => judged(id).any(is-decided))
#let twice = ids.filter(id => id not in ("C11", "C12") and judged(id).len() == 2 and judged(id).all(is-decided))
#let differing = twice.filter(id => judged(id).at(0).verdict != judged(id).at(1).verdict)
#let plot(id) = figure(
  image(results + "/figures/" + judged(id).first().experiment + "-" + id + ".svg", width: 88%),
  caption: [#id: #rule(id).measure. The dashed line is the rule's threshold.],
)

#set document(title: "Which lookup tuning advice is about lookups?", date: none)
#set page(paper: "a4", margin: 2.3cm, numbering: "1")
#set text(size: 10.5pt)
#set par(justify: true)
#set heading(numbering: "1.1")
#set table(stroke: (x, y) => (bottom: if y == 0 { 0.6pt } else { 0.2pt + gray }), inset: 3.5pt, align: left)
#show table: set text(size: 8.5pt)
#show table: set par(justify: false)
#show figure.caption: set text(size: 9pt)
#show figure.where(kind: table): set block(breakable: true)

#align(center, text(17pt, weight: "bold")[Which lookup tuning advice is about lookups?])
#align(center)[A study with the Lookaside testbed]

#pad(x: 1.2cm)[*Abstract.* People who build data warehouses pass around advice on tuning the _lookup_, the step that
adds columns to a stream of rows from a reference table. The advice comes without measurements, and some of it
contradicts the rest. We state #ids.len() such claims as decision rules, and test them on one engine that runs both a
classic design and a modern one. In #trials.len() trials the evidence decides #decided.len() of them. Of the
#twice.len() that are soundly decided under both designs, #differing.len() get different verdicts: that advice describes an
implementation more than it describes lookups.]

= The question

A lookup reads its table once into an _index cache_, which maps keys to rows, and a _data cache_, which holds the
columns to be returned. When these outgrow memory, pages move to and from files. Advice about this arrangement is old
and confident. Sort the table. Enlarge the cache until it fits. Put it on a disk of its own, but not on another
filesystem. Share it, but beware of contention. Index the table, or do not bother.

Each rule may have been true of some engine on some machine. A classic engine inserts rows into its index one at a
time, and answers one source row at a time with a blocking read for every page that it lacks. Neither is forced by the
problem. A table is read whole before it is used, so its index can be built from the bottom up. A source is a stream
whose rows do not depend on one another, so their reads can overlap or be reordered. If a rule stops holding when an
engine does these things, it was a rule about the engine. We therefore judge a claim twice wherever that can matter:
on _classic_ settings (insertion, row-by-row probing, `pread` and LRU) and on the _tuned_ defaults. Both run through the
same pages, pools and checksums. Findings are about this engine, and not about any vendor's product.

= Design

*Keys and pages.* Every type has an encoding whose bytes sort as its values do, so one B+tree serves equality, as-of and
interval lookups. A node stores its keys' common prefix once, and a fixed-width head for each key, which the search
compares as an integer. After a bulk load the rows lie in key order, and a leaf addresses a run of consecutive rows with
one pointer. The index is then a small part of the cache, and is served first when memory is short. For intervals, each
entry and subtree records how far it reaches, and a search passes over those that end too soon.

*Building.* Rows that arrive in order are packed straight into pages. At the first disorder the loader turns to a
stable external sort, and its merge gives each thread a range of keys. Sorted runs and pools draw on one list of
blocks, so memory that the merge frees is what the pools fill next.

*Probing.* A batch of probes descends the tree a level at a time. In memory, the searches of many leaves are
interleaved so that their cache misses overlap. On disk, a level's missing pages are sorted, merged with their
neighbours and read through io_uring with many requests in flight. That buys queue depth, but few saved reads. So when
a long source keeps missing the pools, the engine spools the source, sorts the probes, reads the cache once in key
order, and sorts the answers back. Pools evict by S3-FIFO [1], which keeps popular pages through such a sweep.

*Lasting caches.* Pages have logical numbers, and a copy-on-write table gives each one's place and checksum, in the
manner of shadowed B-trees [2]. A commit syncs new pages and then a meta page. Readers hold a version by a lock on one
byte, and never wait for the writer. One ledger bounds the memory of the whole process.

= Method

An experiment is a file that names a workload, and for each claim two arms, a response and a threshold. The files were
committed before the run reported here. Every trial is a fresh process. Each arm runs once in each of #manifest.rounds
rounds, in a seeded random order, because a fixed set-up can bias a comparison [3]. We take the ratio of the two arms
within a round, and report the median with the 95% interval between order statistics, which assumes no distribution.

A comparison holds if its whole interval meets the threshold, and fails if none of it does. A claim _holds_ or is
_refuted_ if all its comparisons agree. It is _conditional_ if only some hold, and _inconclusive_ if none holds and some
are undecided. Arms must produce the same hash of their answers. A cold cache is evicted and then checked with `mincore`.
Each trial has three witnesses: the engine's counters, the kernel's for the process, and the device's.

The machine has #machine.cores cores (#machine.cpu), #num(machine.memory_bytes / calc.pow(2, 30)) GiB of memory,
#machine.filesystem on one virtual disk, and Linux #machine.kernel. The code is commit #raw(manifest.commit).
Of the trials, #trials.filter(t => t.error != "").len() failed, and #trials.filter(t => t.flag != "").len() were flagged
because their witnesses disagreed. Flagged trials are kept.

== Calibration

The ratio between two identical arms is #ratio("twins"), so the claim that they differ is #word("twins"). @planted shows
which planted slowdowns the instrument finds. The classic path is no straw man: it reads at
#ratio("baseline", engine: "classic") of the rate that fio reaches with one request in flight. With the same small
pools and one thread, batches over io_uring are #ratio("queueing") times as fast.

#figure(image(results + "/figures/calibrate-planted.svg", width: 88%), caption: [Planted slowdowns, as measured.]) <planted>
#figure(image(results + "/figures/calibrate-io.svg", width: 72%), caption: [Bytes read by the engine's count (dots) and by
  the device's (line), with iostat's columns. The trials of fio have no such figures.])

= Results

@all gives every verdict. The figure beside a verdict is the largest of its comparisons.

#let cell(id, engine) = {
  let v = of(id, engine: engine)
  if v == none [] else [#v.verdict #if v.ratio != none and not v.by_design [(#num(v.ratio))]]
}
#figure(
  table(columns: (auto, 1fr, 2.9cm, 2.9cm), table.header[][*Claim*][*Classic*][*Tuned*],
    ..ids.map(id => (id, [#rule(id).text#if rule(id).by-design [ †]], cell(id, "classic"), cell(id, "tuned"))).flatten()),
  caption: [The verdicts. † marks a claim that follows from the engine's design.],
) <all>

== Sorting

Shuffling the table multiplies the classic build's time by as much as #ratio("C1", engine: "classic"), and the tuned
build's, with its sort included, by #ratio("C1"). Insertion leaves a shuffled table's index up to
#ratio("C2", engine: "classic") times as large. A bulk load does not depend on the order, and there the claim is
#word("C2"). A shuffled source causes up to #ratio("C8", engine: "classic") times the device reads of a sorted one under
classic settings, and #ratio("C8") under tuned ones.

#plot("C1")
#plot("C8")

== Memory

With pools too small for the cache, the classic engine takes up to #ratio("C4", engine: "classic") times as long as
with everything in memory, and the tuned one #ratio("C4") times. A long source gives a sweep the chance to pay:
#evidence("C4-long") That the cache's size is certainly to blame is #word("C6"), since a job that waits for its source
gains a factor of only #ratio("C6") from large pools.

#plot("C4")

== Calls and builds

With a tenth of the rows qualifying, a conditional call divides the calls by #num(of("C26").ratio). It divides the time
by #ratio("C26-time") with the cache in memory, by #ratio("C26-swapping") with it on disk, and by #ratio("C26-uncached")
without one. Pre-building gains up to #ratio("C29"), and costs #ratio("C30") for a lookup that is never called.

== Four contradictions

*Does an index help a cached lookup (C20, C21)?* The two rules are about different queries, and the boundary is how much
of the table the cache's query keeps. For the claim that it helps: #evidence("C21")

#plot("C21")

*When should a table be cached (C16, C17, C18)?* Neither the table's size alone nor a source merely smaller than the
table decides it. For ten rows against a million, going uncached is up to #ratio("C16") times as fast. The rule to go
uncached whenever the source is smaller is #word("C17"), and the rule to cache every table of this size is #word("C18").

#plot("C17")

*A disk of its own, or the same filesystem (C14, C15)?* This stays open, because the machine has one disk and a second
folder is not a second disk. A competing writer multiplies the time by #ratio("C14-bound", engine: "classic") under
classic settings and by #ratio("C14-bound") under tuned ones, which bounds what a dedicated disk could save. On tmpfs
the time is #ratio("C15") of that on the disk, so a filesystem's being another one costs nothing in itself.

*Share a cache, or fear contention (C9, C10)?* The boundary is the kernel's cache. Processes that bypass it each read
the disk for themselves, whether or not the file is shared. For sharing: #evidence("C10")

#plot("C9")

== The I/O path

These comparisons set the defaults. That some other path beats io_uring at the default depth is #word("depth"); that a
larger page is faster, #word("page-size"); and that another policy reads less than S3-FIFO, #word("eviction"). The raw
rows give Belady's bound [4] beside each policy's reads, in a column of its own since it is modelled.

#plot("depth")
#plot("eviction")

= Beside other tools

@peers compares the tuned engine with DuckDB #peers.versions.duckdb, Polars #peers.versions.polars, LMDB and
RocksDB. The large join has #num(peers.rows / 1e6) million rows on each side. Rounds are interleaved, answers are checked
to be equal, and Python's start-up is left out of the peers' times. Lookaside meets
#peers.cases.filter(c => c.ratio >= c.target).len() of the #peers.cases.len() targets that were set for it.

#figure(
  table(columns: 6, table.header[*Work*][*Ours, s*][*Fastest peer*][*Its time, s*][*Ratio*][*Target*],
    ..peers.cases.map(c => (c.name, num(c.medians.lookaside.seconds), c.peer, num(c.medians.at(c.peer).seconds),
      [#num(c.ratio) #span(c.interval)], [#num(c.target)#if c.ratio < c.target [, missed]])).flatten()),
  caption: [The peer's time over ours, with 95% intervals.],
) <peers>

= Threats to validity

*One machine.* Its disk is virtual, and a hypervisor may cache it, so a read costs less than it would on many real
devices. With few cores, many processes compete for the processor as well as the disk; the claim about contention is
therefore judged on the device's own waiting time. The lab exists so that others can repeat the study on theirs.

*Small, synthetic tables.* Tables have integer keys and rows of one width, and pools are scaled down with them. Trials
are short, so fixed costs such as opening a connection weigh more than in a nightly load. The database runs on the same
machine, and shares its cores.

*Two weak arms.* At this commit, row-by-row probing of a saved cache had a small pool whatever the memory, which
overstates the classic cost in C11 and C12. In a second run with another seed and the whole pool, C11 is
#emph(second("C11").verdict) there (#num(second("C11").ratio)) and C12 #emph(second("C12").verdict) (#num(second("C12").ratio)). The
misses of C5 all lie beyond the table's last key, so they need fewer reads than scattered misses would.

*One reading of each claim.* Folklore is vague, and a threshold such as "much faster" is our choice. The rules are in
the manifest, and the raw rows can be judged again under others. Intervals are not corrected for the number of
comparisons. Our classic engine shares the tuned one's compact pages, and may flatter the design that it stands for.

= Related work

The engine combines known techniques: copy-on-write trees [2], and eviction that demotes new pages quickly [1], whose
misses can be set against the optimal policy's [4]. The method answers the warning that an innocent detail of a set-up
can reverse a result [3], by randomising the order and by measuring the instrument itself. What we add is the pairing
of two designs in one engine, which separates advice about a problem from advice about a program.

#heading(numbering: none)[References]
#set text(size: 9pt)
#set enum(numbering: "[1]")
+ J. Yang, Y. Zhang, Z. Qiu, Y. Yue and R. Vinayak. FIFO queues are all you need for cache eviction. SOSP, 2023.
+ O. Rodeh. B-trees, shadowing, and clones. ACM Transactions on Storage 3(4), 2008.
+ T. Mytkowicz, A. Diwan, M. Hauswirth and P. F. Sweeney. Producing wrong data without doing anything obviously wrong! ASPLOS, 2009.
+ L. A. Belady. A study of replacement algorithms for a virtual-storage computer. IBM Systems Journal 5(2), 1966.
