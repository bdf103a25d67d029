//! Compatibility data from the TSV tables in `data/`. It is used only for what installed files do
//! not record.

pub mod architectures;
pub mod components;
pub mod cudnn;
pub mod gpus;
pub mod releases;
pub mod sonames;
pub mod tensorrt;
pub mod wheels;

/// Iterates over the first `N` cells of each row of `table` below the header.
pub fn iter_rows<const N: usize>(
    table: &'static str,
) -> impl DoubleEndedIterator<Item = [&'static str; N]> {
    let mut lines = table.lines();
    lines.next();
    lines.map(split_cells)
}

/// Iterates over the first `N` cells of the rows of `table` whose first cell is `name`. These rows
/// must be adjacent.
pub(crate) fn iter_named_rows<const N: usize>(
    table: &'static str,
    name: &str,
) -> impl Iterator<Item = [&'static str; N]> + use<N> {
    let start = memchr::memmem::find(table.as_bytes(), format!("\n{name}\t").as_bytes());
    let (text, name) = start
        .map_or(("", ""), |start| (&table[start + 1..], &table[start + 1..start + 1 + name.len()]));
    text.lines().map(split_cells::<N>).take_while(move |cells| cells[0] == name)
}

/// Returns the first `N` cells of the rows of `table` that contain `text`. Other rows are not
/// split.
fn find_rows_containing<const N: usize>(table: &'static str, text: &str) -> Vec<[&'static str; N]> {
    let find_line_start =
        |offset: usize| memchr::memrchr(b'\n', &table.as_bytes()[..offset]).map(|end| end + 1);
    let mut line_starts = Vec::from_iter(
        memchr::memmem::find_iter(table.as_bytes(), text).filter_map(find_line_start),
    );
    line_starts.dedup();
    line_starts
        .into_iter()
        .filter_map(|start| table[start..].lines().next())
        .map(split_cells)
        .collect()
}

/// Returns the first `N` cells of `line`. A missing cell is `-`.
fn split_cells<const N: usize>(line: &'static str) -> [&'static str; N] {
    let mut cells = line.split(['\t']);
    std::array::from_fn(|_| cells.next().unwrap_or("-"))
}

/// Whether `column` is verified according to its row's `unverified` cell. Only a verified value may
/// cause an error.
pub(crate) fn is_verified(unverified: &str, column: &str) -> bool {
    unverified.split(',').all(|name| name != column && name != "all")
}
