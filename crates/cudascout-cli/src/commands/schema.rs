//! `schema`: generates the JSON Schema of the `--json` output from the report types.

use std::process::ExitCode;

use anyhow::Result;
use schemars::{
    JsonSchema, Schema, SchemaGenerator,
    generate::SchemaSettings,
    json_schema,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value};

use super::{
    arch::ArchReport,
    check::CheckReport,
    cmake::CmakeReport,
    doctor::DoctorReport,
    env::EnvReport,
    explain::ExplainReport,
    find::FindReport,
    fix::FixReport,
    fleet::FleetReport,
    inspect::InspectReport,
    install::InstallReport,
    list::ListReport,
    prefix::PrefixReport,
    run::RunReport,
    snapshot::{SnapshotFileReport, SnapshotReport},
    uninstall::UninstallReport,
};
use crate::output::{self, JsonReport};

const DESCRIPTION: &str = "Every command prints this object, with the additional keys that $defs \
    lists under the command's name. A later release may add keys.";

pub fn run_command() -> Result<ExitCode> {
    output::print_raw(&(serde_json::to_string_pretty(&create_schema())? + "\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn create_schema() -> Schema {
    let generator = &mut SchemaSettings::draft2020_12().for_serialize().into_generator();
    let snapshot_forms = [
        SnapshotReport::json_schema(generator),
        create_report_schema::<SnapshotFileReport<'_>>(generator),
    ];
    let commands = [
        ("doctor", create_report_schema::<DoctorReport<'_>>(generator)),
        ("fix", create_report_schema::<FixReport<'_>>(generator)),
        ("list", create_report_schema::<ListReport<'_>>(generator)),
        ("find", create_report_schema::<FindReport<'_>>(generator)),
        ("arch", create_report_schema::<ArchReport<'_>>(generator)),
        ("env", create_report_schema::<EnvReport>(generator)),
        ("prefix", create_report_schema::<PrefixReport>(generator)),
        ("cmake", create_report_schema::<CmakeReport<'_>>(generator)),
        ("check", create_report_schema::<CheckReport<'_>>(generator)),
        ("run", create_report_schema::<RunReport<'_>>(generator)),
        ("install", create_report_schema::<InstallReport>(generator)),
        ("uninstall", create_report_schema::<UninstallReport>(generator)),
        ("inspect", create_report_schema::<InspectReport<'_>>(generator)),
        ("snapshot", json_schema!({"oneOf": snapshot_forms})),
        ("fleet", create_report_schema::<FleetReport<'_>>(generator)),
        ("explain", create_report_schema::<ExplainReport>(generator)),
    ];
    let mut definitions =
        Map::from_iter(commands.map(|(name, schema)| (name.to_owned(), schema.to_value())));
    let common_keys = JsonReport::<NoFields>::json_schema(generator);
    definitions.extend(generator.take_definitions(true));
    let mut schema = json_schema!({
        "$schema": generator.settings().meta_schema,
        "title": "cudascout --json",
        "description": DESCRIPTION,
        "type": "object",
        "properties": common_keys.get("properties"),
        "required": common_keys.get("required"),
        "$defs": definitions,
    });
    RecursiveTransform(move_properties_into_variants).transform(&mut schema);
    schema
}

#[derive(JsonSchema)]
struct NoFields {}

/// Returns the schema of a [`JsonReport`] with `Fields`, and with the description of `Fields`.
fn create_report_schema<Fields: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = JsonReport::<Fields>::json_schema(generator);
    if let Some(description) = Fields::json_schema(generator).remove("description") {
        schema.insert("description".to_owned(), description);
    }
    schema
}

/// Moves the `properties` and `required` keys of `schema` into each of its `oneOf` variants.
///
/// schemars writes the outer tag of a nested enum, such as the `type` of an action, beside the
/// variants. After the move, each object schema lists all keys of its object.
fn move_properties_into_variants(schema: &mut Schema) {
    if schema.get("oneOf").is_none() {
        return;
    }
    let (Some(Value::Object(properties)), Some(Value::Array(required))) =
        (schema.remove("properties"), schema.remove("required"))
    else {
        return;
    };
    for variant in schema.get_mut("oneOf").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(variant_properties) = variant["properties"].as_object_mut() {
            variant_properties.extend(properties.clone());
        }
        if let Some(variant_required) = variant["required"].as_array_mut() {
            variant_required.extend(required.clone());
        }
    }
}
