//! Definitions: all that the broker has been told to be, as one document in RabbitMQ's format.

mod export;
mod import;

use std::path::{Path, PathBuf};

use tracing::{info, warn};

use self::import::{Import, Report};
use super::bindings::BindingSpec;
use super::exchanges::ExchangeSpec;
use super::parameters::{GlobalSpec, ParameterSpec};
use super::permissions::{PermissionSpec, TopicPermissionSpec};
use super::policies::PolicySpec;
use super::prelude::*;
use super::queues::QueueSpec;
use super::users::UserSpec;
use super::vhosts::VhostSpec;
use crate::broker::Node;
use crate::management::input::parse_object;

const MAX_MIB: usize = 256;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("definitions", Administrator, export::everything, "Exports the definitions");
    routes.post("definitions", Administrator, import, "Imports definitions, all or nothing");
    routes.get("definitions/{vhost}", Administrator, export::one_vhost, "Exports a virtual host's definitions");
    routes.post("definitions/{vhost}", Administrator, import, "Imports definitions into a virtual host, all or nothing");
}

/// The first five sections are not part of one virtual host's definitions.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Definitions {
    #[serde(skip_deserializing)]
    rabbit_version: &'static str,
    #[serde(skip_deserializing)]
    rabbitmq_version: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    users: Option<Vec<UserSpec>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vhosts: Option<Vec<VhostSpec>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<Vec<PermissionSpec>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_permissions: Option<Vec<TopicPermissionSpec>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    global_parameters: Option<Vec<GlobalSpec>>,
    parameters: Option<Vec<ParameterSpec>>,
    policies: Option<Vec<PolicySpec>>,
    queues: Option<Vec<QueueSpec>>,
    exchanges: Option<Vec<ExchangeSpec>>,
    bindings: Option<Vec<BindingSpec>>,
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// Lists the changes, and makes none.
    dry_run: Option<Flag>,
}

/// The answer is 204 unless it is a dry run or there are notes.
fn import(
    call: &Call,
    (Query(options), Body(definitions)): (Query<Options>, Body<Definitions, MAX_MIB>),
) -> Reply<Option<Json<Report>>> {
    let into = call.optional("vhost").map(|_| call.vhost()).transpose()?;
    let dry_run = Flag::is_set(options.dry_run);
    let import = Import::new(
        into.as_ref().map(|vhost| &*vhost.name),
        Some(&call.user.name),
        dry_run,
    );
    let documents = vec![(String::new(), definitions)];
    let report = match dry_run {
        true => import.stage(&mut call.node.edit(), documents)?,
        false => call.edit(|editor| import.stage(editor, documents))?,
    };
    Ok((dry_run || !report.notes.is_empty()).then(|| Json::of(&report)))
}

/// Imports a file, or all `.json` files of a directory as one.
pub fn load_definitions(node: &Arc<Node>, path: &Path) -> Result<(), String> {
    let mut documents = Vec::new();
    for file in files_at(path).map_err(|error| error.to_string())? {
        let (bytes, place) = (
            fs_err::read(&file).map_err(|error| error.to_string())?,
            format!("{}: ", file.display()),
        );
        let definitions = parse_object(&bytes).map_err(|problem| format!("{place}{problem}"))?;
        documents.push((place, definitions));
    }
    let mut editor = node.edit();
    let report = Import::new(None, None, false).stage(&mut editor, documents);
    let report = report.map_err(|error| error.reason.replace(char::is_control, " "))?;
    editor.commit().map_err(|error| error.to_string())?;
    report
        .notes
        .iter()
        .for_each(|note| warn!(?note, "in the definitions"));
    info!("imported the definitions in {}", path.display());
    Ok(())
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs_err::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    });
    files.sort();
    Ok(files)
}
