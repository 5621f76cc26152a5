//! Enforces the dependency rules of the core, by scanning the paths in its source. Test code is exempt.
//!
//! - A top-level module may use only modules of lower layers.
//! - The files of a top-level module may not form an import cycle. A nested module counts as one unit with
//!   its own submodules, which may refer back to it.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The top-level modules, from the lowest layer to the highest.
const LAYERS: &[&[&str]] = &[
    &["error"],
    &["names"],
    &["memory", "progress", "random", "simd"],
    &["recording", "tree"],
    &["bootstrap", "compare", "distance", "hidden_markov_tree", "site_model", "tree_prior", "tree_search"],
    &["consensus", "joining", "likelihood", "simulate"],
    &["analysis", "least_squares", "parsimony"],
    &["optimality", "posterior"],
];

/// The segments of an absolute path, without the leading `crate`.
type ItemPath = Vec<String>;

/// The modules of a crate, and the paths that each one mentions.
#[derive(Default)]
struct CrateIndex {
    modules: BTreeSet<ItemPath>,
    /// The target of each `use`, by the path under which it is imported.
    imports: BTreeMap<ItemPath, ItemPath>,
    references: Vec<Reference>,
}

struct Reference {
    module: ItemPath,
    target: ItemPath,
    is_reexport: bool,
}

impl CrateIndex {
    fn from_core_source() -> Self {
        let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut index = Self::default();
        index.scan_module(&read_tokens(&source_directory.join("lib.rs")), &[], &source_directory);
        index
    }

    fn from_text(source: &str) -> Self {
        let mut index = Self::default();
        index.scan_module(&collect_tokens(source.parse().unwrap()), &[], Path::new(""));
        index
    }

    /// Scans the body of `module`, whose submodules' files are in `directory`.
    fn scan_module(&mut self, tokens: &[TokenTree], module: &[String], directory: &Path) {
        self.modules.insert(module.to_vec());
        let is_item_end = |token: &TokenTree| is_token(token, ";") || is_group(token, Delimiter::Brace);
        let mut other_items = Vec::new();
        for item in tokens.split_inclusive(is_item_end) {
            if item.iter().any(|token| is_group(token, Delimiter::Bracket) && is_token(token, "[cfg(test)]"))
            {
                continue;
            }
            if let [.., keyword, name, body] = item
                && is_token(keyword, "mod")
            {
                let directory = directory.join(name.to_string());
                let body = match body {
                    TokenTree::Group(group) => collect_tokens(group.stream()),
                    _ if directory.join("mod.rs").exists() => read_tokens(&directory.join("mod.rs")),
                    _ => read_tokens(&directory.with_extension("rs")),
                };
                self.scan_module(&body, &append_segment(module, name), &directory);
            } else {
                other_items.push(item);
            }
        }
        for item in other_items {
            self.scan_paths(item, module);
        }
    }

    /// Records every path in `tokens` that starts with `crate`, `super`, `self` or a submodule's name.
    fn scan_paths(&mut self, tokens: &[TokenTree], module: &[String]) {
        let mut position = 0;
        while let Some(token) = tokens.get(position) {
            if let TokenTree::Group(group) = token {
                self.scan_paths(&collect_tokens(group.stream()), module);
            }
            let is_local_root = ["crate", "super", "self"].iter().any(|keyword| is_token(token, keyword))
                || self.modules.contains(&append_segment(module, token));
            if !is_local_root || !starts_with_separator(&tokens[position + 1..]) {
                position += 1;
                continue;
            }
            let is_import = position > 0 && is_token(&tokens[position - 1], "use");
            let is_reexport = is_import && tokens[..position].iter().any(|token| is_token(token, "pub"));
            let mut targets = Vec::new();
            position += expand_path(&tokens[position..], module.to_vec(), &mut targets);
            for target in targets {
                if let Some(name) = target.last().filter(|_| is_import) {
                    self.imports.insert(append_segment(module, name), target.clone());
                }
                self.references.push(Reference { module: module.to_vec(), target, is_reexport });
            }
        }
    }

    /// Finds the module that defines the item at `path`, following imports.
    fn find_defining_module<'a>(&'a self, path: &'a [String]) -> &'a [String] {
        let depth = (0..=path.len()).rfind(|&depth| self.modules.contains(&path[..depth])).unwrap_or(0);
        match path.get(..=depth).and_then(|item| self.imports.get(item)) {
            Some(target) if !target.starts_with(&path[..=depth]) => self.find_defining_module(target),
            _ => &path[..depth],
        }
    }

    fn find_layer_violations(&self) -> BTreeSet<String> {
        let find_layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
        let top_level_names = self.modules.iter().filter_map(|module| module.first());
        let mut violations: BTreeSet<String> = top_level_names
            .filter(|name| find_layer(name).is_none())
            .map(|name| format!("{name} has no layer"))
            .collect();
        for Reference { module, target, .. } in &self.references {
            if let (Some(user), Some(used)) = (module.first(), self.find_defining_module(target).first())
                && user != used
                && find_layer(user) <= find_layer(used)
            {
                violations.insert(format!("{} uses {}", module.join("::"), target.join("::")));
            }
        }
        violations
    }

    /// Finds the dependencies within a top-level module that lie on a cycle.
    fn find_cyclic_imports(&self) -> BTreeSet<String> {
        let mut edges = BTreeSet::new();
        for Reference { module, target, .. } in
            self.references.iter().filter(|reference| !reference.is_reexport)
        {
            let target = self.find_defining_module(target);
            let shared_depth =
                module.iter().zip(target).take_while(|(first, second)| first == second).count();
            let is_nested = shared_depth == module.len().min(target.len());
            if shared_depth == 1 || (shared_depth > 1 && !is_nested) {
                edges.insert([module, target].map(|path| &path[..path.len().min(shared_depth + 1)]));
            }
        }
        let is_on_cycle = |&&[user, used]: &&[&[String]; 2]| {
            let mut visited = BTreeSet::from([used]);
            let mut stack = vec![used];
            while let Some(module) = stack.pop() {
                let successors = edges.iter().filter(|[start, _]| *start == module).map(|&[_, end]| end);
                stack.extend(successors.filter(|&end| visited.insert(end)));
            }
            user != used && visited.contains(user)
        };
        edges
            .iter()
            .filter(is_on_cycle)
            .map(|[user, used]| format!("{} uses {}", user.join("::"), used.join("::")))
            .collect()
    }
}

/// Appends to `paths` the absolute paths in the use tree that starts `tokens`, and returns its token count.
fn expand_path(tokens: &[TokenTree], mut prefix: ItemPath, paths: &mut Vec<ItemPath>) -> usize {
    match tokens.first() {
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
            let members = collect_tokens(group.stream());
            for member in members.split(|token| is_token(token, ",")).filter(|member| !member.is_empty()) {
                expand_path(member, prefix.clone(), paths);
            }
            return 1;
        }
        Some(token) if is_token(token, "crate") => prefix.clear(),
        Some(token) if is_token(token, "super") => drop(prefix.pop()),
        Some(TokenTree::Ident(name)) if name != "self" => prefix.push(name.to_string()),
        _ => {}
    }
    if tokens.get(1..).is_some_and(starts_with_separator) {
        return 3 + expand_path(&tokens[3..], prefix, paths);
    }
    paths.push(prefix);
    1
}

fn append_segment(path: &[String], segment: &impl ToString) -> ItemPath {
    [path, &[segment.to_string()]].concat()
}

fn starts_with_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [first, second, ..] if is_token(first, ":") && is_token(second, ":"))
}

fn is_token(token: &TokenTree, text: &str) -> bool {
    token.to_string().replace(' ', "") == text
}

fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}

fn collect_tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn read_tokens(path: &Path) -> Vec<TokenTree> {
    let source = std::fs::read_to_string(path).expect("a declared module has a source file");
    collect_tokens(source.parse().expect("the source consists of valid tokens"))
}

#[test]
fn core_modules_use_only_lower_layers() {
    let violations = CrateIndex::from_core_source().find_layer_violations();
    assert!(violations.is_empty(), "a module may use only lower layers: {violations:#?}");
}

#[test]
fn core_modules_have_no_import_cycles() {
    let cyclic_imports = CrateIndex::from_core_source().find_cyclic_imports();
    assert!(cyclic_imports.is_empty(), "these imports form cycles: {cyclic_imports:#?}");
}

#[test]
fn find_layer_violations_reports_upward_and_lateral_references() {
    let index = CrateIndex::from_text(
        "mod error {}
         mod unlisted {}
         mod joining { use crate::{tree::Tree, error::Error}; }
         mod recording { fn run() { super::tree::parse(); } }
         mod tree { use crate::Settings; #[cfg(test)] mod tests { use crate::joining::build; } }
         pub use joining::Settings;",
    );
    let expected = ["recording uses tree::parse", "tree uses Settings", "unlisted has no layer"];
    assert_eq!(Vec::from_iter(index.find_layer_violations()), expected);
}

#[test]
fn find_cyclic_imports_follows_reexports_and_allows_nested_modules() {
    let index = CrateIndex::from_text(
        "mod tree {
             mod first { use super::{Second, NONE}; }
             mod second { use crate::tree::first::First; }
             mod third { use super::first::First; use inner::Inner; mod inner { use super::Third; } }
             pub use second::Second;
         }",
    );
    let expected = ["tree::first uses tree::second", "tree::second uses tree::first"];
    assert_eq!(Vec::from_iter(index.find_cyclic_imports()), expected);
}
