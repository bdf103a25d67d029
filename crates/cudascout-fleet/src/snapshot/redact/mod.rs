//! Redacts an inventory for publication. What is unrelated to CUDA is dropped, and every remaining
//! string and map key goes through an allow-list, so a new field is covered without a change here.

mod minimize;
mod schema;
mod text;
mod vocabulary;

use std::collections::HashSet;

use anyhow::{Context, Result};
use cudascout_core::{inventory::Inventory, tables::components};
use serde::Deserialize;
use serde_json::Value;
pub use text::{Redactor, strip_placeholder_numbers};

/// The JSON pointer, without array indices, of the model name that NVIDIA's driver reports.
const GPU_MODEL: &str = "/hardware/gpus/name";

/// The end of the JSON pointer of `LibraryFile::missing_symbols`.
const MISSING_SYMBOLS: &str = "/lacks";

/// Serializes `inventory` with a placeholder for everything that is not known to be harmless.
pub fn redact_inventory(inventory: Inventory) -> Result<Value> {
    Ok(serialize_redacted(inventory)?.0)
}

/// Returns the redacted `inventory`, and a redactor that gives other text the same placeholders.
pub fn redact_for_report(inventory: Inventory) -> Result<(Inventory, Redactor)> {
    let (value, redactor) = serialize_redacted(inventory)?;
    Ok((Inventory::deserialize(&value)?, redactor))
}

fn serialize_redacted(mut inventory: Inventory) -> Result<(Value, Redactor)> {
    minimize::drop_unrelated_entries(&mut inventory)?;
    let mut constants: HashSet<&str> = schema::collect_names(&inventory)?;
    // Discovery records a fixed list of variables.
    constants.extend(inventory.variables.keys().map(String::as_str));
    let invalid_variables = inventory.settings.invalid_variables.iter();
    constants.extend(invalid_variables.clone().map(|variable| variable.name.as_str()));
    let invalid_tokens = invalid_variables.map(|variable| &variable.token);
    let mut visitor = Visitor {
        constants,
        variable_values: inventory
            .variables
            .values()
            .chain(invalid_tokens)
            .map(String::as_str)
            .collect(),
        redactor: Redactor::new(inventory.get_os()),
    };
    let mut value = serde_json::to_value(&inventory)?;
    visitor.redact_value(&mut value, "");
    Inventory::deserialize(&value)
        .context("the redacted snapshot would not be readable; `--no-redact` skips redaction")?;
    Ok((value, visitor.redactor))
}

struct Visitor<'a> {
    /// Strings that are compiled into the program.
    constants: HashSet<&'a str>,
    /// A number among these is user input, not a version field.
    variable_values: HashSet<&'a str>,
    redactor: Redactor,
}

impl Visitor<'_> {
    fn redact_value(&mut self, value: &mut Value, pointer: &str) {
        match value {
            Value::String(_) if pointer == GPU_MODEL => {}
            Value::String(text) if pointer.ends_with(MISSING_SYMBOLS) && is_public_symbol(text) => {
            }
            Value::String(text) => *text = self.redact_string(text),
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.redact_value(item, pointer));
            }
            Value::Object(map) => {
                for (key, mut item) in std::mem::take(map) {
                    self.redact_value(&mut item, &format!("{pointer}/{key}"));
                    map.insert(self.redact_string(&key), item);
                }
            }
            _ => {}
        }
    }

    fn redact_string(&mut self, text: &str) -> String {
        if self.constants.contains(text) {
            text.to_owned()
        } else if self.variable_values.contains(text) {
            self.redactor.redact_text(text)
        } else {
            self.redactor.redact_field(text)
        }
    }
}

/// Whether the imported `symbol` is in the namespace of a CUDA library, as `ncclCommShrink` is.
fn is_public_symbol(symbol: &str) -> bool {
    let name = symbol.trim_start_matches('_');
    let libraries = components::ALL.iter();
    libraries.filter(|spec| spec.is_shared_library()).any(|spec| name.starts_with(spec.stem))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use cudascout_core::{
        host::Os,
        inventory::{Gpu, Hardware, LibraryFile},
    };
    use serde_json::json;

    use super::*;

    /// Fails if a rename changes the serialized names that `GPU_MODEL` and `MISSING_SYMBOLS` use.
    #[test]
    fn keeps_gpu_models_and_cuda_symbols() {
        let gpus = vec![Gpu { name: "Quadro Zeta 9000".to_owned(), ..Gpu::default() }];
        let library: LibraryFile = serde_json::from_value(
            json!({"path": "/usr/lib", "via": "system", "lacks": ["ncclCommShrink", "acmeInit"]}),
        )
        .unwrap();
        assert_eq!(library.missing_symbols.len(), 2);
        let hardware = Hardware { gpus, ..Hardware::default() };
        let mut constants = schema::collect_names(&(&hardware, &library)).unwrap();
        constants.extend(["hardware", "found"]);
        let redactor = Redactor::new(Os::Linux);
        let mut visitor = Visitor { constants, variable_values: HashSet::new(), redactor };
        let mut value = json!({"hardware": hardware, "found": library});
        visitor.redact_value(&mut value, "");
        assert_eq!(value["hardware"]["gpus"][0]["name"], "Quadro Zeta 9000");
        assert_eq!(value["found"]["lacks"], json!(["ncclCommShrink", "NAME1"]));
    }

    #[test]
    fn redacts_keys_and_values_of_unknown_fields() {
        #[derive(serde::Serialize)]
        enum Reason {
            Oversized { by_path: Value },
            Unparsable,
        }
        let by_path = json!({"/srv/acme/lib": ["falcon", "12.4", "cannot read /srv/acme"]});
        let field = [Reason::Oversized { by_path }, Reason::Unparsable];
        let mut value = serde_json::to_value(&field).unwrap();
        let mut visitor = Visitor {
            constants: schema::collect_names(&field).unwrap(),
            variable_values: HashSet::new(),
            redactor: Redactor::new(Os::Linux),
        };
        visitor.redact_value(&mut value, "");
        let by_path = json!({"/srv/NAME2/lib": ["NAME1", "12.4", "cannot read /srv/NAME2"]});
        assert_eq!(value, json!([{"Oversized": {"by_path": by_path}}, "Unparsable"]));
    }
}
