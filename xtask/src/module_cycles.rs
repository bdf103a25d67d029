//! Fails the lint if two sibling modules of a crate import each other, directly or through others.
//!
//! A module may use the items of its ancestors, and an ancestor those of its descendants.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module or item path, relative to the crate root.
type ItemPath = Vec<String>;

#[derive(Default)]
struct Module {
    /// Every path in the module's source that may lead to another module, as it is written.
    references: Vec<ItemPath>,
    /// The paths of its `use` declarations, through which other modules can reach an item.
    imports: Vec<ItemPath>,
}

#[derive(Default)]
struct ModuleTree(BTreeMap<ItemPath, Module>);

/// Checks every crate in the directory `crates`.
pub fn check_workspace() -> Result<()> {
    let mut cycles = Vec::new();
    for entry in fs::read_dir("crates")? {
        let directory = entry?.path();
        let mut tree = ModuleTree::default();
        tree.read_directory(&directory.join("src"), &[])?;
        cycles.extend(
            tree.find_cycles().iter().map(|cycle| format!("{}: {cycle}", directory.display())),
        );
    }
    ensure!(cycles.is_empty(), "modules import each other:\n{}", cycles.join("\n"));
    Ok(())
}

impl ModuleTree {
    fn read_directory(&mut self, directory: &Path, module_path: &[String]) -> Result<()> {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let child_path = [module_path, std::slice::from_ref(&name)].concat();
            match name.as_str() {
                "tests" | "main" => {}
                _ if path.is_dir() => self.read_directory(&path, &child_path)?,
                _ if path.extension().is_none_or(|extension| extension != "rs") => {}
                "lib" | "mod" => {
                    self.add_module(module_path.to_vec(), &fs::read_to_string(path)?)?
                }
                _ => self.add_module(child_path, &fs::read_to_string(path)?)?,
            }
        }
        Ok(())
    }

    fn add_module(&mut self, module_path: ItemPath, source: &str) -> Result<()> {
        let tokens = source.parse().map_err(|error| anyhow!("{module_path:?}: {error}"))?;
        self.0.entry(module_path).or_default().scan_tokens(tokens);
        Ok(())
    }

    /// Returns the module that defines the item that `path` names in the module `origin`.
    fn resolve_path(&self, origin: &[String], path: &[String]) -> ItemPath {
        let mut module_path = origin.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module_path.clear(),
                "super" => drop(module_path.pop()),
                "self" => {}
                _ if self.0.contains_key(&[&module_path, &path[index..=index]].concat()) => {
                    module_path.push(segment.clone());
                }
                _ => {
                    let mut imports =
                        self.0.get(&module_path).into_iter().flat_map(|module| &module.imports);
                    let import = imports
                        .find(|import| import.last() == Some(segment) && import[0] != *segment);
                    return match import {
                        Some(import) => {
                            self.resolve_path(&module_path, &[import, &path[index + 1..]].concat())
                        }
                        None => module_path,
                    };
                }
            }
        }
        module_path
    }

    /// Returns each group of sibling modules that import each other, as a list of its edges.
    fn find_cycles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (origin, module) in &self.0 {
            for reference in &module.references {
                let target = self.resolve_path(origin, reference);
                if let Some(depth) =
                    origin.iter().zip(&target).position(|(left, right)| left != right)
                {
                    edges.insert((origin[..=depth].join("::"), target[..=depth].join("::")));
                }
            }
        }
        let list_reachable = |start: &String| {
            let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
            while let Some(module) = pending.pop() {
                let targets = edges.iter().filter(|(from, _)| from == module).map(|(_, to)| to);
                pending.extend(targets.filter(|to| reached.insert((*to).clone())));
            }
            reached
        };
        let mut cycles = BTreeMap::<_, Vec<_>>::new();
        for (from, to) in &edges {
            let reachable = list_reachable(to);
            if reachable.contains(from) {
                cycles.entry(reachable).or_default().push(format!("{from} -> {to}"));
            }
        }
        cycles.into_values().map(|edges| edges.join(", ")).collect()
    }
}

impl Module {
    fn scan_tokens(&mut self, stream: TokenStream) {
        let tokens = Vec::from_iter(stream);
        let is_word = |index: usize, word: &str| matches!(tokens.get(index), Some(TokenTree::Ident(name)) if name == word);
        let mut index = 0;
        while index < tokens.len() {
            if is_word(index, "mod") && is_word(index + 1, "tests") {
                index += 3;
            } else if is_word(index, "use") || is_word(index, "crate") || is_word(index, "super") {
                let is_import = is_word(index, "use");
                let (paths, end) = parse_path_tree(&tokens, index + usize::from(is_import));
                self.imports.extend(paths.iter().filter(|_| is_import).cloned());
                self.references.extend(paths);
                index = end.max(index + 1);
            } else {
                // `pub(crate)` and `pub(in crate::rules)` are not references.
                if let TokenTree::Group(group) = &tokens[index]
                    && !(index > 0 && is_word(index - 1, "pub"))
                {
                    self.scan_tokens(group.stream());
                }
                index += 1;
            }
        }
    }
}

/// Parses `a::b` or `a::{b, c::d}` at the index `start`. Returns its paths and the index after it.
fn parse_path_tree(tokens: &[TokenTree], start: usize) -> (Vec<ItemPath>, usize) {
    let is_punctuation = |token: &TokenTree, expected| matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == expected);
    match &tokens[start..] {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inner = Vec::from_iter(group.stream());
            let items = inner.split(|token| is_punctuation(token, ','));
            (items.flat_map(|item| parse_path_tree(item, 0).0).collect(), start + 1)
        }
        [TokenTree::Ident(name), first, second, ..]
            if is_punctuation(first, ':') && is_punctuation(second, ':') =>
        {
            let (mut suffixes, end) = parse_path_tree(tokens, start + 3);
            if suffixes.is_empty() {
                suffixes.push(Vec::new());
            }
            (
                suffixes
                    .into_iter()
                    .map(|suffix| [vec![name.to_string()], suffix].concat())
                    .collect(),
                end,
            )
        }
        [TokenTree::Ident(name), ..] => (vec![vec![name.to_string()]], start + 1),
        _ => (Vec::new(), start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_cycles(modules: &[(&str, &str)]) -> Vec<String> {
        let mut tree = ModuleTree::default();
        for (path, source) in modules {
            tree.add_module(path.split_terminator('/').map(str::to_owned).collect(), source)
                .unwrap();
        }
        tree.find_cycles()
    }

    #[test]
    fn finds_cycle_through_reexport_and_inline_path() {
        let modules = [
            ("", "pub use b::Item;"),
            ("a", ""),
            ("a/inner", "use crate::{Item, other::Thing};"),
            ("b", "fn call() { crate::a::run(); }"),
        ];
        assert_eq!(find_cycles(&modules), ["a -> b, b -> a"]);
    }

    #[test]
    fn allows_ancestors_and_test_modules() {
        let modules = [
            ("", ""),
            ("a", "use inner::Child; use crate::b; struct Parent;"),
            ("a/inner", "use super::Parent; pub(crate) struct Child;"),
            ("b", "#[cfg(test)] mod tests { use crate::a; }"),
        ];
        assert_eq!(find_cycles(&modules), [""; 0]);
    }
}
