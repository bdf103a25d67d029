//! Declares a package index in the manifest of a uv or pixi project, and keeps its formatting.
//!
//! `uv add --index` cannot restrict an index to some packages, and `pixi add` has no such option.

#![expect(clippy::disallowed_methods, reason = "edits the manifest of a project")]

use std::fs;

use cudascout_core::{
    diagnostic::ProjectIndex,
    inventory::{ProjectTool, parse_requirement_name},
};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, value};

use super::backup::to_path;
use crate::{InstallError, error::IoContext};

pub(super) fn write_index(index: &ProjectIndex) -> Result<(), InstallError> {
    let path = to_path(&index.manifest);
    let text = fs::read_to_string(&path).with_path("read", &path)?;
    let edited = add_index(&text, index).map_err(|cause| {
        InstallError::Invalid(format!("cannot add an index to {}: {cause}", index.manifest))
    })?;
    fs::write(&path, edited).with_path("write", &path)
}

fn add_index(text: &str, index: &ProjectIndex) -> Result<String, String> {
    let mut document = text.parse::<DocumentMut>().map_err(|error| error.to_string())?;
    match index.tool {
        ProjectTool::Pixi => add_pixi_dependencies(&mut document, index)?,
        _ => add_uv_index(&mut document, index)?,
    }
    let edited = document.to_string();
    Ok(if text.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    })
}

/// Returns the table at `keys`, and creates it if it is missing.
fn get_table<'a>(
    document: &'a mut DocumentMut,
    keys: &[&str],
) -> Result<&'a mut dyn TableLike, String> {
    let mut item = document.as_item_mut();
    let format_error = || format!("`{}` is not a table", keys.join("."));
    for key in keys {
        let mut table = Table::new();
        table.set_implicit(true);
        let child = if item.is_table() { Item::Table(table) } else { value(InlineTable::new()) };
        item = item.as_table_like_mut().ok_or_else(format_error)?.entry(key).or_insert(child);
    }
    item.as_table_like_mut().ok_or_else(format_error)
}

fn add_uv_index(document: &mut DocumentMut, index: &ProjectIndex) -> Result<(), String> {
    // Without `explicit`, uv would also take NumPy and other packages from this index.
    let mut entry = InlineTable::from_iter([("name", &index.name), ("url", &index.url)]);
    entry.insert("explicit", true.into());
    let has_name =
        |table: &dyn TableLike| table.get("name").and_then(Item::as_str) == Some(&index.name);
    // An index that already has this name is the user's own choice of mirror.
    match get_table(document, &["tool", "uv"])?
        .entry("index")
        .or_insert(ArrayOfTables::new().into())
    {
        Item::ArrayOfTables(tables) if tables.iter().any(|table| has_name(table)) => {}
        Item::ArrayOfTables(tables) => tables.push(entry.into_table()),
        item => {
            let array = item.as_array_mut().ok_or("`tool.uv.index` is not an array")?;
            if !array.iter().filter_map(|item| item.as_inline_table()).any(|table| has_name(table))
            {
                array.push(entry);
            }
        }
    }
    let sources = get_table(document, &["tool", "uv", "sources"])?;
    for requirement in &index.requirements {
        let source = InlineTable::from_iter([("index", &index.name)]);
        sources.insert(&parse_requirement_name(requirement), value(source));
    }
    Ok(())
}

fn add_pixi_dependencies(document: &mut DocumentMut, index: &ProjectIndex) -> Result<(), String> {
    let keys: &[&str] = match index.manifest.ends_with("pyproject.toml") {
        true => &["tool", "pixi", "pypi-dependencies"],
        false => &["pypi-dependencies"],
    };
    let dependencies = get_table(document, keys)?;
    for requirement in &index.requirements {
        let (name, version) = (requirement.find(['=', '<', '>', '~', '!']))
            .map_or((requirement.as_str(), "*"), |start| requirement.split_at(start));
        let mut entry = InlineTable::from_iter([("version", version), ("index", &index.url)]);
        if let Some((_, extras)) = name.trim_suffix("]").split_once('[') {
            entry.insert("extras", Array::from_iter(extras.split(',')).into());
        }
        dependencies.insert(&parse_requirement_name(name), value(entry));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_index(tool: ProjectTool) -> ProjectIndex {
        ProjectIndex {
            tool,
            manifest: "pyproject.toml".to_owned(),
            name: "gpu".to_owned(),
            url: "http://127.0.0.1/cu126".to_owned(),
            requirements: vec!["torch==2.7.1+cu126".to_owned()],
        }
    }

    #[test]
    fn adds_explicit_uv_index_once_in_any_table_syntax() {
        let index = create_index(ProjectTool::Uv);
        for text in [
            "# comment\r\n[project]\r\nname = 'a'\r\n",
            "# comment\n[tool.uv]\nindex = [{ name = 'other', url = 'u' }]\n",
            "# comment\n[[tool.uv.index]]\nname = 'other'\nurl = 'u'\n",
        ] {
            let edited = add_index(text, &index).unwrap();
            assert!(edited.starts_with("# comment"), "{edited}");
            assert_eq!(edited.contains("\r\n"), text.contains("\r\n"));
            assert_eq!(add_index(&edited, &index).unwrap(), edited);
            let settings = &edited.parse::<toml::Table>().unwrap()["tool"]["uv"];
            let entry = settings["index"].as_array().unwrap().last().unwrap();
            assert_eq!(entry["explicit"].as_bool(), Some(true));
            assert_eq!(settings["sources"]["torch"]["index"].as_str(), Some("gpu"));
        }
    }

    #[test]
    fn rejects_manifest_with_unexpected_type() {
        let error = add_index("tool = 1", &create_index(ProjectTool::Pixi)).unwrap_err();
        assert_eq!(error, "`tool.pixi.pypi-dependencies` is not a table");
    }
}
