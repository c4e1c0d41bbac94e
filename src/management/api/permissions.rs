//! Permissions on queues and exchanges, and on the routing keys of topic exchanges.

use super::prelude::*;
use crate::broker::{Editor, Effect};
use crate::catalog::{Listed, Permission, TopicPermission, User};
use crate::management::json::pattern;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("permissions", Administrator, list, "The permissions");
    routes.get("vhosts/{vhost}/permissions", Administrator, list, "The permissions in a virtual host");
    routes.get("users/{user}/permissions", Administrator, list, "A user's permissions");
    routes.get("permissions/{vhost}/{user}", Administrator, show, "A user's permissions in a virtual host");
    routes.put("permissions/{vhost}/{user}", Administrator, put, "Sets them, for open connections too");
    routes.delete("permissions/{vhost}/{user}", Administrator, delete, "Removes them, and closes the user's connections there");
    routes.get("topic-permissions", Administrator, list_topics, "The topic permissions");
    routes.get("vhosts/{vhost}/topic-permissions", Administrator, list_topics, "The topic permissions in a virtual host");
    routes.get("users/{user}/topic-permissions", Administrator, list_topics, "A user's topic permissions");
    routes.get("topic-permissions/{vhost}/{user}", Administrator, list_topics, "A user's topic permissions in a virtual host");
    routes.put("topic-permissions/{vhost}/{user}", Administrator, put_topic, "Sets them for one exchange");
    routes.delete("topic-permissions/{vhost}/{user}", Administrator, delete_topics, "Removes them all");
    routes.get("topic-permissions/{vhost}/{user}/{exchange}", Administrator, show_topic, "Those for one exchange");
    routes.delete("topic-permissions/{vhost}/{user}/{exchange}", Administrator, delete_topics, "Removes those for one exchange");
}

/// In a request, `user` and `vhost` count only in a definitions file.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PermissionSpec {
    #[serde(default)]
    pub user: Name,
    #[serde(default)]
    pub vhost: Name,
    configure: String,
    write: String,
    read: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TopicPermissionSpec {
    #[serde(default)]
    pub user: Name,
    #[serde(default)]
    pub vhost: Name,
    pub exchange: Name,
    write: String,
    read: String,
}

impl From<&Permission> for PermissionSpec {
    fn from(it: &Permission) -> Self {
        Self {
            user: Name(it.user.clone()),
            vhost: Name(it.vhost.clone()),
            configure: it.configure.as_str().into(),
            write: it.write.as_str().into(),
            read: it.read.as_str().into(),
        }
    }
}

impl From<&TopicPermission> for TopicPermissionSpec {
    fn from(it: &TopicPermission) -> Self {
        Self {
            user: Name(it.user.clone()),
            vhost: Name(it.vhost.clone()),
            exchange: Name(it.exchange.clone()),
            write: it.write.as_str().into(),
            read: it.read.as_str().into(),
        }
    }
}

impl PermissionSpec {
    pub fn stage(&self, editor: &mut Editor, user: &str, vhost: &str) -> Reply<Effect> {
        let permission = Permission {
            user: user.into(),
            vhost: vhost.into(),
            configure: pattern("configure", &self.configure)?,
            write: pattern("write", &self.write)?,
            read: pattern("read", &self.read)?,
        };
        editor.put(permission).map_err(ApiError::invalid)
    }
}

impl TopicPermissionSpec {
    pub fn stage(&self, editor: &mut Editor, user: &str, vhost: &str) -> Reply<Effect> {
        let permission = TopicPermission {
            user: user.into(),
            vhost: vhost.into(),
            exchange: self.exchange.0.clone(),
            write: pattern("write", &self.write)?,
            read: pattern("read", &self.read)?,
        };
        editor.put(permission).map_err(ApiError::invalid)
    }
}

/// Those of the user and the virtual host that the path names, if it does.
fn selected<T: Listed, V>(
    call: &Call,
    view: impl Fn(&T) -> V,
    vhost_of: impl Fn(&V) -> &str,
) -> Reply<Vec<V>> {
    let user = call
        .optional("user")
        .map(|user| call.entry::<User>(&[user]))
        .transpose()?;
    let vhost = call.optional("vhost").map(|_| call.vhost()).transpose()?;
    let mut views = call.entries_under(user.as_ref().map(|user| &*user.name).as_slice(), view);
    views.retain(|view| {
        vhost
            .as_ref()
            .is_none_or(|vhost| *vhost.name == *vhost_of(view))
    });
    Ok(views)
}

/// The start of the path of a permission.
fn path(call: &Call) -> Vec<&str> {
    ["user", "vhost", "exchange"]
        .into_iter()
        .filter_map(|name| call.optional(name))
        .collect()
}

fn list(call: &Call, (): ()) -> Reply<Listing<PermissionSpec>> {
    call.list(selected::<Permission, _>(
        call,
        |it| PermissionSpec::from(it),
        |it| &it.vhost,
    )?)
}

fn show(call: &Call, (): ()) -> Reply<Json<PermissionSpec>> {
    call.item(&PermissionSpec::from(
        &call.entry::<Permission>(&path(call))?,
    ))
}

fn put(call: &Call, Body(spec): Body<PermissionSpec>) -> Reply<Done> {
    call.edit(|editor| spec.stage(editor, call.named("user"), call.named("vhost")))
        .map(Done::from)
}

fn delete(call: &Call, (): ()) -> Reply<Done> {
    call.remove(|editor| editor.remove::<Permission>(&path(call)))
}

fn list_topics(call: &Call, (): ()) -> Reply<Listing<TopicPermissionSpec>> {
    let views =
        selected::<TopicPermission, _>(call, |it| TopicPermissionSpec::from(it), |it| &it.vhost)?;
    if views.is_empty() && path(call).len() > 1 {
        return Err(ApiError::not_found());
    }
    call.list(views)
}

fn show_topic(call: &Call, (): ()) -> Reply<Json<TopicPermissionSpec>> {
    call.item(&TopicPermissionSpec::from(
        &call.entry::<TopicPermission>(&path(call))?,
    ))
}

fn put_topic(call: &Call, Body(spec): Body<TopicPermissionSpec>) -> Reply<Done> {
    call.edit(|editor| spec.stage(editor, call.named("user"), call.named("vhost")))
        .map(Done::from)
}

fn delete_topics(call: &Call, (): ()) -> Reply<Done> {
    call.remove(|editor| {
        let doomed = call.entries_under(&path(call), TopicPermission::clone);
        for it in &doomed {
            editor.remove::<TopicPermission>(&[&it.user, &it.vhost, &it.exchange]);
        }
        !doomed.is_empty()
    })
}
