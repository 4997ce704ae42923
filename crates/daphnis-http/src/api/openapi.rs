//! Builds the OpenAPI document from the handlers' own types.

use aide::{
    axum::ApiRouter,
    openapi::{OpenApi, SecurityScheme},
    transform::TransformOperation,
};
use axum::{Json, Router, body::Bytes};
use daphnis_model::{access::Role, api::Failure};
use daphnis_service::Service;
use serde_json::json;

/// Describes one operation. `role` is the lowest role that the service accepts for the operation.
pub fn about(
    id: &'static str,
    role: Role,
    summary: &'static str,
) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| {
        let mut operation = operation.id(id).summary(summary).description(&format!("Needs the role `{role}`."));
        operation.inner_mut().extensions.insert("x-role".into(), role.as_str().into());
        operation.default_response_with::<Json<Failure>, _>(|response| response.description("What is wrong."))
    }
}

pub fn finish(routes: ApiRouter<Service>) -> (Router<Service>, Bytes) {
    let mut api = OpenApi::default();
    let token = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    let router = routes.finish_api_with(&mut api, |api| {
        api.title("Daphnis")
            .version(env!("CARGO_PKG_VERSION"))
            .security_scheme("token", token)
            .security_requirement("token")
    });
    let mut document = json!(api);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        item["parameters"] = names.map(parameter).collect();
    }
    (router, document.to_string().into())
}
