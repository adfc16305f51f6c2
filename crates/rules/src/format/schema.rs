//! A JSON Schema of the rule format, for editors.

use serde_json::{Map, Value as Json, json};

use super::{
    fields::{Absent, Field, Shape, Table, table},
    json::pretty,
    object::usual_names,
};
use crate::RuleKind;

/// A JSON Schema of a whole document, or of the bare list of one `kind`.
///
/// It describes the usual spelling, which editors should suggest. The reader accepts more.
pub fn json_schema(kind: Option<RuleKind>) -> String {
    let mut definitions = Map::new();
    let mut list = |kind| json!({"type": "array", "items": reference(table(kind), &mut definitions)});
    let mut schema = kind.map(&mut list).unwrap_or_else(|| {
        let mut keys: Map<_, _> = RuleKind::ALL.iter().map(|&kind| (kind.key().to_owned(), list(kind))).collect();
        keys.insert("$schema".into(), json!({"type": "string"}));
        json!({"type": "object", "properties": keys, "additionalProperties": false})
    });
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "tower-sentinel rules".into();
    schema["definitions"] = definitions.into();
    pretty(&schema)
}

fn reference(table: &Table, definitions: &mut Map<String, Json>) -> Json {
    if !definitions.contains_key(table.name) {
        // Taking the name first ends the recursion of a table that holds itself.
        definitions.insert(table.name.into(), Json::Null);
        let ignored = super::fields::DASHBOARD.iter().chain(table.ignored);
        let mut properties: Map<_, _> =
            ignored.map(|&name| (name.to_owned(), json!({"description": "Ignored.", "doNotSuggest": true}))).collect();
        properties.extend(table.fields.iter().map(|field| (field.name.to_owned(), property(field, definitions))));
        let required = table.fields.iter().filter(|field| matches!(field.absent, Absent::Refused));
        let mut required: Vec<_> = required.map(|field| field.name).collect();
        definitions[table.name] =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        // A rule that can be adaptive then needs no count.
        if table.field("adaptive").is_some() && required.contains(&"count") {
            required.retain(|name| *name != "count");
            definitions[table.name]["required"] = json!(required);
            definitions[table.name]["anyOf"] = json!([{"required": ["count"]}, {"required": ["adaptive"]}]);
        }
    }
    json!({"$ref": format!("#/definitions/{}", table.name)})
}

fn property(field: &Field, definitions: &mut Map<String, Json>) -> Json {
    let mut about = field.about.to_owned();
    let mut schema = match field.shape {
        Shape::Text => json!({"type": ["string", "integer"]}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Number => json!({"type": "number"}),
        Shape::Numbers => json!({"type": "object", "additionalProperties": {"type": "number"}}),
        Shape::Integer => json!({"type": "integer"}),
        Shape::Code(codes) => {
            about.extend(usual_names(codes).filter_map(|(code, name)| Some(format!(" {}: {name}.", code?))));
            let values: Vec<_> = usual_names(codes)
                .flat_map(|(code, name)| [json!(name)].into_iter().chain(code.map(Json::from)))
                .collect();
            json!({"enum": values})
        }
        Shape::Object(table) => json!({"allOf": [reference(table, definitions)]}),
        Shape::List(table) => json!({"type": "array", "items": reference(table, definitions)}),
    };
    schema["description"] = about.into();
    if let Absent::Means(default) = &field.absent {
        schema["default"] = json!(default);
    }
    schema
}
