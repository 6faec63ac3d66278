/// Runs `work` once per item, each on a thread of its own, and returns the results in order.
pub fn in_parallel<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let mut items = items.into_iter();
    let Some(first) = items.next() else { return Vec::new() };
    std::thread::scope(|scope| {
        let others: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let mut results = vec![work(first)];
        results.extend(others.into_iter().map(|thread| thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p))));
        results
    })
}
