//! The types that the JSON reports of all commands share.

use std::{borrow::Cow, collections::BTreeMap};

use cudascout_core::Finding;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};

const SCHEMA_VERSION: u32 = 1;

/// The version of the JSON output. Added keys and codes do not change it.
#[derive(Serialize, JsonSchema)]
#[schemars(inline, extend("const" = SCHEMA_VERSION))]
pub struct SchemaVersion(u32);

impl Default for SchemaVersion {
    fn default() -> Self {
        Self(SCHEMA_VERSION)
    }
}

/// The object that `--json` prints. `Fields` has the keys that are specific to the command.
#[derive(Serialize, JsonSchema)]
pub struct JsonReport<'a, Fields> {
    schema: SchemaVersion,
    #[serde(flatten)]
    fields: Fields,
    /// Sorted by severity, errors first.
    findings: &'a [Finding],
}

impl<'a, Fields> JsonReport<'a, Fields> {
    pub fn new(fields: Fields, findings: &'a [Finding]) -> Self {
        Self { schema: SchemaVersion::default(), fields, findings }
    }
}

/// A JSON object that keeps the insertion order. A repeated key replaces the earlier value.
pub struct OrderedMap<Value>(Vec<(String, Value)>);

impl<Key: Into<String>, Value> FromIterator<(Key, Value)> for OrderedMap<Value> {
    fn from_iter<Pairs: IntoIterator<Item = (Key, Value)>>(pairs: Pairs) -> Self {
        let (mut entries, mut indices) = (Vec::new(), BTreeMap::new());
        for (key, value) in pairs {
            let key: String = key.into();
            let index = *indices.entry(key.clone()).or_insert(entries.len());
            match entries.get_mut(index) {
                Some(entry) => *entry = (key, value),
                None => entries.push((key, value)),
            }
        }
        Self(entries)
    }
}

impl<Value: Serialize> Serialize for OrderedMap<Value> {
    fn serialize<Output: Serializer>(&self, output: Output) -> Result<Output::Ok, Output::Error> {
        output.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<Value: JsonSchema> JsonSchema for OrderedMap<Value> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        BTreeMap::<String, Value>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, Value>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_first_position_and_last_value_of_repeated_key() {
        let map = OrderedMap::from_iter([("b", 1), ("a", 2), ("b", 3)]);
        assert_eq!(serde_json::to_string(&map).unwrap(), r#"{"b":3,"a":2}"#);
    }
}
