//! Adds `defaults` to the JSON Schema. The reader merges them into the jobs, so no type has such a field.

use serde_json::{Value, json};

/// These are the maps whose keys may be split between `defaults` and a job, with the fields that hold them.
const MERGED: [(&str, &str); 6] = [
    ("Alerts", "alerts"),
    ("Handler", "handler"),
    ("Hooks", "hooks"),
    ("Http", "http"),
    ("Placement", "placement"),
    ("Retry", "retry"),
];

pub fn with_defaults(mut schema: Value) -> Value {
    schema["properties"]["defaults"] = json!({
        "description": "Fields for every job of this YAML document. A job's own value wins, maps are merged one level \
                        deep, and a null removes a default.",
        "anyOf": [{"$ref": "#/definitions/JobSpec"}, {"type": "null"}],
    });
    let definitions = &mut schema["definitions"];
    for (name, field) in MERGED {
        // Neither a job nor the defaults need have every key, but a stage inherits none.
        let required = definitions[name].as_object_mut().and_then(|definition| definition.remove("required"));
        if let (Some(required), Some(in_stage)) = (required, definitions["Stage"]["properties"].get_mut(field)) {
            in_stage["required"] = required;
        }
    }
    // Only a service may leave out the count of retries, and a service has no stages.
    definitions["Stage"]["properties"]["retry"]["required"] = json!(["times"]);
    for name in MERGED.map(|(name, _)| name).into_iter().chain(["JobSpec"]) {
        let properties = definitions[name]["properties"].as_object_mut();
        properties.into_iter().flat_map(|properties| properties.values_mut()).for_each(allow_null);
    }
    for field in ["env", "labels"] {
        allow_null(&mut definitions["JobSpec"]["properties"][field]["additionalProperties"]);
    }
    schema
}

/// A null removes a default, so an editor must not mark it as a mistake.
fn allow_null(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string()) {
        *kind = json!([kind, "null"]);
    } else if let Some(target) = schema.remove("$ref") {
        schema.insert("anyOf".into(), json!([{"$ref": target}, {"type": "null"}]));
    } else if let Some(all) = schema.remove("allOf") {
        schema.insert("anyOf".into(), json!([all[0], {"type": "null"}]));
    }
}
