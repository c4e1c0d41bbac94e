//! Virtual hosts.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use foldhash::HashMap;

use super::prelude::*;
use crate::arguments::QueueType;
use crate::broker::{Editor, Effect, Node, Vhost};
use crate::catalog::{Pattern, Permission, VhostDefinition};
use crate::management::rates::{CHANNEL_COUNTERS, Depths, MessageStats};
use crate::management::usage::{Usage, UsageOfEach};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("vhosts", Observer, list, "The virtual hosts");
    routes.get("vhosts/{vhost}", Observer, show, "A virtual host");
    routes.put("vhosts/{vhost}", Administrator, put, "Creates or changes a virtual host");
    routes.delete("vhosts/{vhost}", Administrator, delete, "Deletes a virtual host with all that is in it");
    routes.post("vhosts/{vhost}/deletion/protection", Administrator, |call, ()| protect(call, true), "Protects a virtual host from deletion");
    routes.delete("vhosts/{vhost}/deletion/protection", Administrator, |call, ()| protect(call, false), "Lifts that protection");
    routes.answer::<UsageOfEach>();
}

/// What is left out stays as it is. The fields of `metadata` may also stand beside it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct VhostSpec {
    /// It counts only in a definitions file.
    #[serde(default)]
    pub name: Name,
    description: Option<Box<str>>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protected_from_deletion: Option<Flag>,
    metadata: Option<Metadata>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Metadata {
    description: Option<Box<str>>,
    tags: Option<Tags>,
    default_queue_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protected_from_deletion: Option<Flag>,
}

impl VhostSpec {
    pub fn of(node: &Node, definition: &VhostDefinition) -> Self {
        let metadata = Metadata {
            description: Some(definition.description.clone()),
            tags: Some(Tags(definition.tags.clone())),
            default_queue_type: Some(node.default_queue_type(Some(definition)).name().into()),
            protected_from_deletion: definition.protected_from_deletion.then_some(Flag(true)),
        };
        Self {
            name: Name(definition.name.clone()),
            description: metadata.description.clone(),
            tags: metadata.tags.clone(),
            default_queue_type: metadata.default_queue_type.clone(),
            protected_from_deletion: metadata.protected_from_deletion,
            metadata: Some(metadata),
        }
    }

    /// Whoever creates a virtual host gets all permissions in it.
    pub fn stage(self, editor: &mut Editor, name: &str, creator: Option<&str>) -> Reply<Effect> {
        let current = editor.get::<VhostDefinition>(&[name]);
        let is_new = current.is_none();
        let (mut vhost, metadata) = (
            current.unwrap_or_default(),
            self.metadata.unwrap_or_default(),
        );
        vhost.name = new_name(name)?;
        vhost.description = self
            .description
            .or(metadata.description)
            .unwrap_or(vhost.description);
        vhost.tags = self
            .tags
            .or(metadata.tags)
            .map_or(vhost.tags, |tags| tags.0);
        if let Some(Flag(is_protected)) = self
            .protected_from_deletion
            .or(metadata.protected_from_deletion)
        {
            vhost.protected_from_deletion = is_protected;
        }
        match self
            .default_queue_type
            .or(metadata.default_queue_type)
            .as_deref()
        {
            None | Some("") => {}
            Some("undefined") => vhost.default_queue_type = None,
            Some(name) => {
                let unknown = || {
                    ApiError::bad_field("default_queue_type", "expected classic, quorum or stream")
                };
                let kind = QueueType::named(name).ok_or_else(unknown)?;
                // An export names the type in effect, and importing it again is no change.
                if is_new || kind != editor.node.default_queue_type(Some(&vhost)) {
                    vhost.default_queue_type = Some(kind);
                }
            }
        }
        let effect = editor.put(vhost)?;
        if let Some(user) = creator.filter(|_| is_new) {
            let all = Pattern::everything();
            editor.put(Permission {
                user: user.into(),
                vhost: name.into(),
                configure: all.clone(),
                write: all.clone(),
                read: all,
            })?;
        }
        Ok(effect)
    }
}

#[derive(Serialize, JsonSchema)]
struct VhostView {
    #[serde(flatten)]
    spec: VhostSpec,
    tracing: bool,
    /// For each node, `running` or `stopped`.
    cluster_state: BTreeMap<String, &'static str>,
    #[serde(flatten)]
    depths: Depths,
    #[serde(skip_serializing_if = "MessageStats::is_blank")]
    message_stats: MessageStats,
}

type Usages = HashMap<Box<str>, Usage>;

fn usages(call: &Call, vhosts: &[Arc<Vhost>]) -> Usages {
    let (names, mut sums) = (
        vhosts.iter().map(|vhost| vhost.name.clone()),
        Usages::default(),
    );
    for (name, usage) in call
        .api
        .ask_all(UsageOfEach(names.collect()))
        .into_iter()
        .flatten()
    {
        *sums.entry(name).or_default() += usage;
    }
    sums
}

fn viewer(call: &Call) -> impl Fn(&Usages, &Arc<Vhost>) -> VhostView {
    let state = |(name, is_running)| (name, if is_running { "running" } else { "stopped" });
    let cluster_state = BTreeMap::from_iter(call.api.roll().into_iter().map(state));
    move |usages, vhost| {
        let definition = call
            .node
            .entries
            .read()
            .get::<VhostDefinition>(&[&vhost.name])
            .cloned();
        let definition = VhostDefinition {
            name: vhost.name.clone(),
            ..definition.unwrap_or_default()
        };
        let usage = usages.get(&vhost.name).copied().unwrap_or_default();
        VhostView {
            spec: VhostSpec::of(&call.node, &definition),
            tracing: false,
            cluster_state: cluster_state.clone(),
            depths: usage.depths.into(),
            message_stats: usage.traffic.named(CHANNEL_COUNTERS),
        }
    }
}

fn list(call: &Call, (): ()) -> Reply<Listing<VhostView>> {
    call.list_fetching(
        call.vhosts()?,
        |vhost| (*vhost.name).into(),
        |vhosts| usages(call, vhosts),
        |_, _, _| None,
        viewer(call),
    )
}

fn show(call: &Call, (): ()) -> Reply<Json<VhostView>> {
    let vhosts = [call.vhost()?];
    call.item(&viewer(call)(&usages(call, &vhosts), &vhosts[0]))
}

fn put(call: &Call, Body(spec): Body<VhostSpec>) -> Reply<Done> {
    call.edit(|editor| spec.stage(editor, call.named("vhost"), Some(&call.user.name)))
        .map(Done::from)
}

/// The one in the path.
pub fn staged(call: &Call, editor: &Editor) -> Reply<VhostDefinition> {
    editor
        .get(&[call.named("vhost")])
        .ok_or_else(ApiError::not_found)
}

fn delete(call: &Call, (): ()) -> Reply<Done> {
    call.edit(|editor| {
        let vhost = staged(call, editor)?;
        if vhost.protected_from_deletion {
            let reason = format!("vhost '{}' is protected from deletion", vhost.name);
            return Err(ApiError::new(
                StatusCode::PRECONDITION_FAILED,
                "precondition_failed",
                reason,
            ));
        }
        editor.remove::<VhostDefinition>(&[&vhost.name]);
        Ok(Done::NO_CONTENT)
    })
}

fn protect(call: &Call, protected_from_deletion: bool) -> Reply<Done> {
    call.edit(|editor| {
        Ok(editor.put(VhostDefinition {
            protected_from_deletion,
            ..staged(call, editor)?
        })?)
    })?;
    Ok(Done::NO_CONTENT)
}
