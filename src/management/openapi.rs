//! The OpenAPI description, made from the table of routes and the types of their handlers.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::routes::Routes;

/// One route's description, as its input and output fill it in.
pub struct Operation<'a> {
    schemas: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    fields: Value,
}

impl Operation<'_> {
    pub fn query<T: JsonSchema>(&mut self) {
        let schema = T::json_schema(self.schemas);
        let fields = schema
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        (self.parameters).extend(
            fields.map(|(name, schema)| json!({ "in": "query", "name": name, "schema": schema })),
        );
    }

    pub fn body<T: JsonSchema>(&mut self) {
        self.fields["requestBody"] = self.content::<T>("JSON, whatever the content type says");
    }

    pub fn response<T: JsonSchema>(&mut self) {
        self.fields["responses"]["200"] = self.content::<T>("The answer");
    }

    pub fn accepted<T: JsonSchema>(&mut self) {
        self.fields["responses"]["202"] = self.content::<T>("The job has started");
    }

    pub fn lines_in(&mut self, media_type: &str) {
        self.fields["requestBody"] = lines(media_type);
    }

    pub fn lines_out(&mut self, media_type: &str) {
        self.fields["responses"]["200"] = lines(media_type);
    }

    pub fn empty_response(&mut self, status: &str, description: &str) {
        self.fields["responses"][status] = json!({ "description": description });
    }

    fn content<T: JsonSchema>(&mut self, description: &str) -> Value {
        let schema = self.schemas.subschema_for::<T>();
        json!({ "description": description, "content": { "application/json": { "schema": schema } } })
    }
}

fn lines(media_type: &str) -> Value {
    json!({ "description": "A message on each line", "content": { media_type: { "schema": { "type": "string" } } } })
}

pub fn describe(routes: &Routes) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), Map::new());
    for route in &routes.table {
        let segments = route
            .path
            .split('/')
            .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let segment = |name| json!({ "in": "path", "name": name, "required": true, "schema": { "type": "string" } });
        let mut operation = Operation {
            schemas: &mut schemas,
            parameters: segments.map(segment).collect(),
            fields: json!({
                "summary": route.summary,
                "tags": [route.path.split('/').next()],
                "x-user-tags": route.level.tags(),
            }),
        };
        (route.describe)(&mut operation);
        operation.fields["responses"]["default"] = operation.content::<ApiError>("A refusal");
        operation.fields["parameters"] = operation.parameters.into();
        let path = paths
            .entry(format!("/api/{}", route.path))
            .or_insert(Value::Null);
        path[route.method.as_str().to_lowercase()] = operation.fields;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Leveret management API", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "basic": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "basic": { "type": "http", "scheme": "basic" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}
