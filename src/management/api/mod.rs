//! The resources under `/api/`.

mod archive;
mod attention;
mod bindings;
mod channels;
mod cluster;
mod connections;
mod definitions;
mod exchanges;
mod flow;
mod health;
mod history;
mod jobs;
mod limits;
mod messages;
mod nodes;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queue_order;
mod queues;
mod session;
mod settings;
mod streams;
mod tools;
mod users;
mod vhosts;

pub use self::connections::ConnectionDetails;
pub use self::definitions::load_definitions;
use self::prelude::*;

/// What every resource uses.
mod prelude {
    pub use std::sync::Arc;

    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};

    pub use crate::management::Api;
    pub use crate::management::call::Call;
    pub use crate::management::call::Level::{
        Administrator, Management, Monitoring, Observer, Policymaker,
    };
    pub use crate::management::error::{ApiError, Reply};
    pub use crate::management::input::{Body, Query};
    pub use crate::management::json::{Fields, Flag, Integer, Name, Tags, new_name};
    pub use crate::management::members::{Place, Question};
    pub use crate::management::output::{Done, Json, Listing};
    pub use crate::management::routes::Routes;
}

pub fn routes() -> Routes {
    let mut routes = Routes::default();
    for add in [
        overview::routes,
        nodes::routes,
        cluster::routes,
        health::routes,
        connections::routes,
        channels::routes,
        queues::routes,
        settings::routes,
        streams::routes,
        exchanges::routes,
        bindings::routes,
        messages::routes,
        tools::routes,
        jobs::routes,
        vhosts::routes,
        users::routes,
        permissions::routes,
        policies::routes,
        parameters::routes,
        limits::routes,
        definitions::routes,
        session::routes,
        history::routes,
        attention::routes,
        flow::routes,
        archive::routes,
    ] {
        add(&mut routes);
    }
    routes.get("openapi.json", Management, description, "This description");
    routes
}

fn description(_: &Call, (): ()) -> Reply<Json<serde_json::Value>> {
    Ok(Json::of(&super::openapi::describe(&routes())))
}
