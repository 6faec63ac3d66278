// Every number and figure comes from the results folder. Build with scripts/paper.
#let results = sys.inputs.at("results", default: "/results/full")
#let manifest = json(results + "/manifest.json")
#let verdicts = json(results + "/verdicts.json")
#let trials = csv(results + "/trials.csv", row-type: dictionary)
#let peers = json("/results/peers.json")
#let second = json("/results/second/verdicts.json")
#let advice = json("/results/advice.json")
#let machine = manifest.machine

#let num(x) = if x == none { "–" } else if x == 0 { "0" } else {
  str(calc.round(x, digits: calc.max(0, 2 - calc.floor(calc.log(calc.abs(x))))))
}
#let span(ends) = if ends == none { "" } else [(#num(ends.at(0))–#num(ends.at(1)))]
#let rule(id) = manifest.experiments.map(e => e.claim).flatten().find(c => c.id == id)
#let of(id, engine: "tuned") = verdicts.find(v => v.claim == id and v.engine == engine)
#let ratio(id, engine: "tuned") = [#num(of(id, engine: engine).ratio) #span(of(id, engine: engine).interval)]
#let word(id, engine: "tuned") = emph(of(id, engine: engine).verdict)
#let is-folklore(v) = v.claim.match(regex("^C\d+$")) != none
#let is-decided(v) = v.verdict in ("holds", "conditional", "refuted")
#let ids = verdicts.filter(is-folklore).map(v => v.claim).dedup()
#let judged(id) = verdicts.filter(v => v.claim == id)
#let decided = ids.filter(id => judged(id).any(is-decided))
#let twice = ids.filter(id => judged(id).len() == 2 and judged(id).all(is-decided))
#let differing = twice.filter(id => judged(id).at(0).verdict != judged(id).at(1).verdict)
#let point(id, levels, engine: "tuned") = of(id, engine: engine).points.find(p => p.levels == levels)
#let at(id, levels, engine: "tuned") = {
  let estimate = point(id, levels, engine: engine).ratio
  if estimate == none [(not measured)] else [#num(estimate.median) #span(estimate.interval)]
}
#let percent(share) = [#num(100 * share)%]
// The sizes of source, as shares of the table, between which going uncached stops paying.
#let crossing(home) = {
  let own = of("C17").points.filter(p => p.levels.contains(home))
  let shares(finding) = own.filter(p => p.finding == finding).map(p => int(p.levels.split("=").last()) / rule("C17").given.lookup-rows)
  if shares("holds") == () or shares("refuted") == () [was not found]
  else [lies between #percent(calc.max(..shares("holds"))) and #percent(calc.min(..shares("refuted")))]
}
#let plot(id) = figure(
  image(results + "/figures/" + judged(id).first().experiment + "-" + id + ".svg", width: 100%),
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
#twice.len() that are decided under both designs, #differing.len() get different verdicts: that advice describes an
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
interleaved so that their cache misses overlap. Once a table that is wholly in memory has been probed enough to pay for
it, its keys are copied into a flat directory, a static tree of whole numbers that is searched without branches and with
prefetching [5], and that points straight at the rows. On disk, a level's missing pages are sorted, merged with their
neighbours and read through io_uring with many requests in flight. That buys queue depth, but few saved reads. So when
a long source keeps missing the pools, the engine spools the source, sorts the probes, reads the cache once in key
order, and sorts the answers back. Pools evict by S3-FIFO [1], which keeps popular pages through such a sweep.

*Hashing.* A temporary cache that is asked only for equal keys needs no order, and the tuned engine gives it none. If
the rows fit, they stay where they were read, under a hash index. If not, rows and probes are partitioned by one hash,
and each partition is indexed while its probes are answered. A saved cache, a range, or an experiment that fixes the
size of a pool still gets the tree.

*Lasting caches.* Pages have logical numbers, and a copy-on-write table gives each one's place and checksum, in the
manner of shadowed B-trees [2]. A commit syncs new pages and then a meta page. Readers hold a version by a lock on one
byte, and never wait for the writer. One ledger bounds the memory of the whole process.

*The pipeline.* Every worker takes the next chunk of the source and carries it all the way: parsing, probing, resolving
duplicates and misses, and encoding the output. Workers wait for one another only to write, so the output keeps the
source's order without a sort. Text is never converted unless it is compared. A cell is a span of the buffer that was
read, and a row of delimited text is copied out whole, with the returned columns after it. An uncached lookup sends
batches of keys to the database, puts the reply into a small store, and probes that. Cached and uncached lookups
therefore share every comparison, and differ only in cost.

= Method

An experiment is a file that names a workload, and for each claim two arms, a response and a threshold. The files were
committed before the run reported here. Every trial is a fresh process. Each arm runs once in each of #manifest.rounds
rounds, in a seeded random order, because a fixed set-up can bias a comparison [3]. We take the ratio of the two arms
within a round, and report the median with the 95% interval between order statistics, which assumes no distribution [6].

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
pools and one thread, batches over io_uring are #ratio("queueing") times as fast. In memory, the tree takes
#ratio("hashing") times as long as the hash index.

#figure(image(results + "/figures/calibrate-planted.svg", width: 100%), caption: [Planted slowdowns, as measured.]) <planted>
#figure(image(results + "/figures/calibrate-io.svg", width: 85%), caption: [Bytes read by the engine's count (dots) and by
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
the factor is #at("C4-long", "probe=batch") with batches alone, and #at("C4-long", "probe=auto") when the engine may sweep. That the cache's size is certainly to blame is #word("C6"), since a job that waits for its source
gains a factor of only #ratio("C6") from large pools.

#plot("C4")

== Lasting caches

Reusing a saved cache in place of building it is up to #ratio("C11", engine: "classic") times as fast under classic
settings, and #ratio("C11") under tuned ones. The source here is half as long as the table, and hashing
the table afresh is then no dearer than reading a tree's pages. We did not vary that share, so the boundary is not placed.
The claim that probing then costs what it does with a fresh cache is
#word("C12", engine: "classic") for the first and #word("C12") for the second: a fresh cache is in memory already,
and a saved one must be read. That persistence makes a restart unsafe is #word("C13"), by design: an upsert that is
killed halfway and run again gives the rows and the counts of one that was left alone.

#plot("C12")

== The database's part

Ordering the cache's query by every column takes up to #ratio("C23") times as long as ordering it by the keys. That the
database sorts better than the engine is #word("C24"), with a ratio of at most #ratio("C24"). Needless columns multiply
the cost by up to #ratio("C25"). With both tables in one database, the advice to join there is #word("C19") when the
rows must reach the client anyway: a lookup takes at most #ratio("C19") of the time of the join.

#plot("C25")

== Calls and builds

With a tenth of the rows qualifying, a conditional call divides the calls by #num(of("C26").ratio). It divides the time
by #ratio("C26-time") with the cache in memory, by #ratio("C26-swapping") with it on disk, and by #ratio("C26-uncached")
without one. Pre-building divides the time by up to #ratio("C29"), and multiplies the time by #ratio("C30") for a lookup that is never called.

== Four contradictions

*Does an index help a cached lookup (C20, C21)?* The two rules are about different queries, and the boundary is whether
the cache's query has a selective filter on the indexed column. When it reads the whole table, a covering index changes
the time by a factor of #at("C21", "home=sqlite, selectivity=1.0") on SQLite and
#at("C21", "home=postgres, selectivity=1.0") on PostgreSQL. When it keeps a hundredth, the factors are
#at("C21", "home=sqlite, selectivity=0.01") and #at("C21", "home=postgres, selectivity=0.01").

#plot("C21")

*When should a table be cached (C16, C17, C18)?* Neither the table's size alone nor a source merely smaller than the
table decides it. For ten rows against a million, going uncached is up to #ratio("C16") times as fast. The rule to go
uncached whenever the source is smaller is #word("C17"), and the rule to cache every table of this size is #word("C18").
What decides is the source's size as a share of the table's. The share at which going uncached stops paying
#crossing("sqlite") on SQLite, and #crossing("postgres") on PostgreSQL over loopback.

#plot("C17")

*A disk of its own, or the same filesystem (C14, C15)?* This stays open, because the machine has one disk and a second
folder is not a second disk. A competing writer multiplies the time by #ratio("C14-bound", engine: "classic") under
classic settings and by #ratio("C14-bound") under tuned ones, which bounds what a dedicated disk could save. On tmpfs
the time is #ratio("C15") of that on the disk, so a filesystem's being another one costs nothing in itself.

*Share a cache, or fear contention (C9, C10)?* The boundary is the kernel's cache. Processes that bypass it each read
the disk for themselves, whether or not the file is shared. Among sixteen such jobs each waits for the disk
#at("C9", "page-cache=bypass, processes=16") times as long as a job alone, and through the kernel's cache
#at("C9", "page-cache=use, processes=16") times. Four copies cause #at("C10", "page-cache=use") times the device reads
of one shared file through the kernel's cache, and #at("C10", "page-cache=bypass") times without it.

#plot("C9")

== The I/O path

These comparisons set the defaults. That some other path beats io_uring at the default depth is #word("depth"). That a
larger page is faster is #word("page-size"). That another policy reads less than S3-FIFO is #word("eviction"). The raw
rows give Belady's bound [4] beside each policy's reads, in a column of its own since it is modelled.

#plot("depth")
#plot("eviction")

== A second run

#let key(v) = (v.experiment, v.claim, v.engine)
#let pairs = second.map(b => (verdicts.find(a => key(a) == key(b)), b)).filter(pair => pair.first() != none)
#let compared = pairs.map(((a, b)) => a.points.zip(b.points).map(((x, y)) => (a.claim, x.finding, y.finding))).join()
#let both = compared.filter(c => c.slice(1).all(finding => finding in ("holds", "refuted")))
#let reversed = both.filter(c => c.at(1) != c.at(2))
The quick profile was run again with another seed, which changes the tables and the order of the trials. It repeats
#compared.len() comparisons, and both runs decide #both.len() of them. #if reversed == () [None of those is reversed.] else [
  Of those, #reversed.len() #if reversed.len() == 1 [is] else [are] reversed, in #reversed.map(c => c.first()).dedup().join(", ").]

= Advice for a real job

Guidelines give thresholds for a machine, and a practitioner has a job. The lab's adviser samples the job's tables for
their sizes, order, duplicates and skew. It replays the sampled probes through a model of the pools to predict the
reads, and prices rows, bytes and reads with the calibration. It then repeats the prediction under each change of
setting, and ranks the changes.

We scored it on #advice.jobs.len() jobs drawn at random, with a seed that was not used while the model was written.
They differ in size, in the kind of key, in the rows' width, in skew, in the share of misses, in memory and in the way
of probing. Each ran three times as it stood, and three times with the first suggestion. The median error is
#percent(advice.median_errors.reads) for reads and #percent(advice.median_errors.seconds) for time.
#let changed = advice.jobs.filter(job => "change" in job)
Of #changed.len() first suggestions, #changed.filter(job => job.measured_gain >= 1.1).len() gained a tenth or more.
@advice has every job.

#figure(
  table(columns: 9,
    table.header(table.cell(colspan: 2)[*Job*], table.cell(colspan: 2)[*Reads*], table.cell(colspan: 2)[*Time, s*],
      table.cell(colspan: 3)[*First suggestion, and its gain*],
      [rows], [probes], [modelled], [measured], [modelled], [measured], [], [modelled], [measured]),
    ..advice.jobs.map(j => (str(j.job.rows), str(j.job.probes), num(j.modelled.reads), num(j.measured.reads),
      num(j.modelled.seconds), num(j.measured.seconds), raw(j.at("change", default: "none").split(",").first()),
      num(j.at("modelled_gain", default: none)), num(j.at("measured_gain", default: none)))).flatten()),
  caption: [The adviser's predictions beside what happened.],
) <advice>

= Beside other tools

@peers compares the tuned engine with DuckDB #peers.versions.duckdb [7], Polars #peers.versions.polars, LMDB,
RocksDB and SQLite. The large join has #num(peers.rows / 1e6) million rows on each side. Rounds are interleaved, answers are checked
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

*The adviser's jobs.* They are new to the model, but come from the generator that it was written against: one lookup
on delimited text, with an equality. Its errors on databases, ranges or several lookups are not known.

*Earlier runs.* The engine and the experiments were developed together, and the study was run before. We kept every
threshold, and changed a workload only where it could not show its effect or had too few levels to place a boundary.

*One reading of each claim.* Folklore is vague, and a threshold such as "much faster" is our choice. The rules are in
the manifest, and the raw rows can be judged again under others. Intervals are not corrected for the number of
comparisons. Our classic engine shares the tuned one's compact pages, and may flatter the design that it stands for.

= Related work

The engine combines known techniques. Rodeh describes B-trees that respect copy-on-write [2]. S3-FIFO demotes new pages
quickly [1], and its misses can be set against those of Belady's optimal rule [4]. Khuong and Morin compare layouts of
sorted arrays, and show what branch-free code and prefetching are worth in a search [5]. Our directory uses both, across
a batch of searches.

The nearest work on the problem itself is MESHJOIN [8], which joins a stream to a table on disk and shares the cost of
sequential scans among many rows of the stream. Our sweep and our partitions have the same aim, but take all the probes and read the cache
once. They give no row before the source has ended, which a nightly load can bear and a live feed cannot. A general
engine such as DuckDB [7] can express a lookup as a join. It must then be asked to keep the source's order, and it
converts text that a lookup only passes on.

The method answers the warning that an innocent detail of a set-up can reverse a result [3], by randomising the order
and by measuring the instrument itself. Its intervals are those that Hoefler and Belli recommend for medians [6]. What
we add is the pairing of two designs in one engine, which separates advice about a problem from advice about a program.

= Conclusion

#let verdicts-of(word) = ids.filter(id => judged(id).all(v => v.verdict == word))
Of #ids.len() rules, #verdicts-of("holds").len() held wherever we tested them, and #verdicts-of("refuted").len() held
nowhere. #differing.join(", ", last: " and ") got different verdicts under the two designs. Most of the others need a
condition that the folklore leaves out, such as the source's share of the table, a filter on the query, or the kernel's
cache. The thresholds belong to one machine, and the lab computes them for any other.

#heading(numbering: none)[References]
#set text(size: 9pt)
#set enum(numbering: "[1]")
+ J. Yang, Y. Zhang, Z. Qiu, Y. Yue and R. Vinayak. FIFO queues are all you need for cache eviction. SOSP, 2023.
+ O. Rodeh. B-trees, shadowing, and clones. ACM Transactions on Storage 3(4), 2008.
+ T. Mytkowicz, A. Diwan, M. Hauswirth and P. F. Sweeney. Producing wrong data without doing anything obviously wrong! ASPLOS, 2009.
+ L. A. Belady. A study of replacement algorithms for a virtual-storage computer. IBM Systems Journal 5(2), 1966.
+ P.-V. Khuong and P. Morin. Array layouts for comparison-based searching. arXiv:1509.05053.
+ T. Hoefler and R. Belli. Scientific benchmarking of parallel computing systems. SC, 2015.
+ M. Raasveldt and H. Mühleisen. DuckDB: an embeddable analytical database. SIGMOD, 2019.
+ N. Polyzotis, S. Skiadopoulos, P. Vassiliadis, A. Simitsis and N. Frantzell. Meshing streaming updates with persistent data in an active data warehouse. IEEE TKDE 20(7), 2008.
