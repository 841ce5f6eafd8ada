//! Finds which files of a crate use items of which others. A re-export counts as the item itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::Visit;
use syn::{Item, ItemUse, UseTree, Visibility};

/// A file, as its module's path below the crate's root.
pub(super) type Module = Vec<String>;

pub(super) type Imports = BTreeMap<Module, BTreeSet<Module>>;

/// A path as it is written, such as `super::Scan`.
type Written = Vec<String>;

#[derive(Default)]
struct File {
    /// What its `use` items call each path. Under `cfg`, a name may stand for several.
    names: Vec<(String, Written)>,
    /// The paths that it imports privately, or that its code holds.
    used: Vec<Written>,
}

pub(super) fn of_crate(source: &Path) -> Result<Imports> {
    let mut files = BTreeMap::new();
    read(source, Module::new(), &mut files)?;
    let imports = |(module, file): (&Module, &File)| {
        let targets = file
            .used
            .iter()
            .flat_map(|path| resolve(&files, module, path, true));
        (
            module.clone(),
            targets.filter(|target| target != module).collect(),
        )
    };
    Ok(files.iter().map(imports).collect())
}

fn read(source: &Path, module: Module, files: &mut BTreeMap<Module, File>) -> Result<()> {
    let stem = source.join(module.join("/"));
    let candidates = [
        stem.join("lib.rs"),
        stem.join("mod.rs"),
        stem.with_extension("rs"),
    ];
    let path = candidates
        .iter()
        .find(|path| path.is_file())
        .with_context(|| format!("no file is {}", stem.display()))?;
    let syntax = syn::parse_file(&std::fs::read_to_string(path)?)?;
    let mut file = File::default();
    for item in &syntax.items {
        match item {
            Item::Mod(child) if child.ident == "tests" => {}
            Item::Mod(child) if child.content.is_none() => {
                read(
                    source,
                    [&module[..], &[child.ident.to_string()]].concat(),
                    files,
                )?;
            }
            Item::Use(import) => file.visit_item_use(import),
            code => {
                file.visit_item(code);
                find_paths(code.to_token_stream(), &mut file.used);
            }
        }
    }
    files.insert(module, file);
    Ok(())
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, import: &ItemUse) {
        let start = self.names.len();
        flatten(&import.tree, Written::new(), &mut self.names);
        if let Visibility::Inherited = import.vis {
            self.used
                .extend(self.names[start..].iter().map(|(_, path)| path.clone()));
        }
    }
}

fn flatten(tree: &UseTree, mut path: Written, names: &mut Vec<(String, Written)>) {
    let (name, item) = match tree {
        UseTree::Group(group) => {
            return group
                .items
                .iter()
                .for_each(|tree| flatten(tree, path.clone(), names));
        }
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            return flatten(&step.tree, path, names);
        }
        UseTree::Name(name) if name.ident == "self" => {
            return names.push((path[path.len() - 1].clone(), path));
        }
        UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
        UseTree::Rename(rename) => (rename.rename.to_string(), rename.ident.to_string()),
        UseTree::Glob(_) => ("*".to_owned(), "*".to_owned()),
    };
    path.push(item);
    names.push((name, path));
}

/// Works on tokens, so that it sees inside macros.
fn find_paths(tokens: TokenStream, paths: &mut Vec<Written>) {
    let mut colons = 0;
    for token in tokens {
        match &token {
            TokenTree::Ident(name) if let (2, Some(path)) = (colons, paths.last_mut()) => {
                path.push(name.to_string())
            }
            TokenTree::Ident(name) => paths.push(vec![name.to_string()]),
            TokenTree::Group(group) => find_paths(group.stream(), paths),
            _ => {}
        }
        colons = if matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':') {
            colons + 1
        } else {
            0
        };
    }
}

/// The files that define what `path` names in `module`. A path of another crate, or of a module,
/// has none.
fn resolve(
    files: &BTreeMap<Module, File>,
    module: &Module,
    path: &[String],
    is_start: bool,
) -> Vec<Module> {
    let Some((first, rest)) = path.split_first() else {
        return Vec::new();
    };
    let child = [&module[..], std::slice::from_ref(first)].concat();
    let next = match first.as_str() {
        "crate" => Module::new(),
        "self" => module.clone(),
        "super" => module[..module.len().saturating_sub(1)].to_vec(),
        _ if files.contains_key(&child) && !rest.is_empty() => child,
        _ => {
            let imported = files[module].names.iter().filter(|(name, _)| name == first);
            let imported: Vec<_> = imported.map(|(_, path)| [path, rest].concat()).collect();
            if imported.is_empty() && !is_start && !files.contains_key(&child) {
                return vec![module.clone()];
            }
            // A name such as `frame` in `use frame::frame` must not be looked up again.
            let others = imported.iter().filter(|path| path[0] != *first);
            return others
                .flat_map(|path| resolve(files, module, path, true))
                .collect();
        }
    };
    resolve(files, &next, rest, false)
}
