//! One request: who makes it, and what they may reach.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tracing::{info, warn};

use super::error::{ApiError, Reply};
use super::json::MAX_NAME_BYTES;
use super::members::{Forwarded, NOT_JOINED};
use super::output::Done;
use super::rates::Baseline;
use super::{Api, session};
use crate::access::{Credentials, GUEST, Rights, log_in};
use crate::broker::{Client, Editor, Eventual, Node, Order, Vhost};
use crate::catalog::{Listed, Permission, User};
use crate::peer::Peer;
use crate::store::Position;

/// Who may call a route. Below `Administrator`, a virtual host in the path must be one in which
/// the caller has permissions.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Management,
    /// As `Management`, but `monitoring` may name any virtual host.
    Observer,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Level {
    /// Any one of them will do.
    pub fn tags(self) -> &'static [&'static str] {
        match self {
            Self::Management | Self::Observer => {
                &["management", "policymaker", "monitoring", "administrator"]
            }
            Self::Policymaker => &["policymaker", "administrator"],
            Self::Monitoring => &["monitoring", "administrator"],
            Self::Administrator => &["administrator"],
        }
    }
}

pub struct Call {
    pub(super) api: Arc<Api>,
    pub node: Arc<Node>,
    pub user: User,
    pub peer: Peer,
    pub query: String,
    pub headers: HeaderMap,
    /// The body, if the route streams it.
    pub(super) upload: Mutex<Option<Body>>,
    /// Set if another node has let it in.
    pub(super) forwarded: Option<Forwarded>,
    pub(super) method: Method,
    pub(super) uri: Uri,
    level: Level,
    segments: RawPathParams,
}

impl Call {
    pub(super) async fn admit(api: &Arc<Api>, level: Level, head: &mut Parts) -> Reply<Self> {
        if is_from_another_site(&head.headers) {
            return Err(ApiError::refused(
                "Requests from pages of other sites are refused",
            ));
        }
        let ConnectInfo(peer) = (head.extensions.remove::<ConnectInfo<Peer>>())
            .ok_or_else(|| ApiError::refused("Its envelope names no caller"))?;
        let forwarded = head.extensions.remove::<Forwarded>();
        let user = match &forwarded {
            Some(caller) => (api
                .node
                .entries
                .read()
                .get::<User>(&[&caller.user])
                .cloned())
            .ok_or_else(|| ApiError::login_needed("Login failed")),
            // It may not know the users yet.
            None if api.cluster().is_some_and(|cluster| !cluster.has_joined()) => {
                Err(ApiError::unavailable(NOT_JOINED))
            }
            None => authenticate(api, &peer, &head.headers),
        };
        let user = user.map_err(
            |error| match head.headers.contains_key("x-requested-with") {
                true => error.without_prompt(),
                false => error,
            },
        )?;
        let segments = RawPathParams::from_request_parts(head, &()).await;
        let call = Self {
            api: api.clone(),
            node: api.node.clone(),
            user,
            peer,
            query: head.uri.query().unwrap_or_default().into(),
            headers: head.headers.clone(),
            upload: Mutex::default(),
            method: head.method.clone(),
            uri: head.uri.clone(),
            forwarded,
            level,
            segments: segments.map_err(|error| ApiError::bad_field("path", error.body_text()))?,
        };
        call.require(Level::Management)?;
        call.require(level)?;
        if let Some(vhost) = call.optional("vhost")
            && !call.may_see(vhost)
        {
            return Err(no_access(vhost));
        }
        if let Some((name, _)) = call
            .segments
            .iter()
            .find(|(name, value)| *name != "key" && value.len() > MAX_NAME_BYTES)
        {
            return Err(ApiError::bad_field(
                name,
                format!("longer than {MAX_NAME_BYTES} bytes"),
            ));
        }
        Ok(call)
    }

    pub fn is(&self, level: Level) -> bool {
        level.tags().iter().any(|tag| self.user.has_tag(tag))
    }

    pub fn require(&self, level: Level) -> Reply<()> {
        if self.is(level) {
            return Ok(());
        }
        Err(ApiError::refused(format!("Not {} user", level.tags()[0])))
    }

    pub fn optional(&self, segment: &str) -> Option<&str> {
        let mut segments = self.segments.iter();
        segments.find_map(|(name, value)| (name == segment).then_some(value))
    }

    /// The decoded part of the path that the route calls `{segment}`.
    pub fn named(&self, segment: &str) -> &str {
        self.optional(segment).expect("the route has the segment")
    }

    /// As `named`, where `amq.default` stands for the exchange without a name.
    pub fn exchange_named(&self, segment: &str) -> &str {
        match self.named(segment) {
            "amq.default" => "",
            name => name,
        }
    }

    fn may_see(&self, vhost: &str) -> bool {
        self.is(Level::Administrator)
            || (self.level == Level::Observer && self.is(Level::Monitoring))
            || (self
                .node
                .entries
                .read()
                .get::<Permission>(&[&self.user.name, vhost]))
            .is_some()
    }

    /// The one in the path.
    pub fn vhost(&self) -> Reply<Arc<Vhost>> {
        self.node
            .vhost(self.named("vhost"))
            .ok_or_else(|| match self.method {
                Method::PUT | Method::POST => {
                    ApiError::new(StatusCode::NOT_FOUND, "not_found", "vhost_not_found")
                }
                _ => ApiError::not_found(),
            })
    }

    /// The one in the path, or else all that the caller may see, by name.
    pub fn vhosts(&self) -> Reply<Vec<Arc<Vhost>>> {
        if self.optional("vhost").is_some() {
            return Ok(vec![self.vhost()?]);
        }
        let mut vhosts = self.node.vhosts();
        vhosts.retain(|vhost| self.may_see(&vhost.name));
        Ok(vhosts)
    }

    /// Even an administrator needs these to change a queue or an exchange, or to move messages.
    pub fn rights(&self, vhost: &Vhost) -> Reply<Rights> {
        Rights::of(&self.node.entries.read(), &self.user.name, &vhost.name)
            .ok_or_else(|| no_access(&vhost.name))
    }

    pub fn may_watch(&self, client: &Client) -> bool {
        self.is(Level::Monitoring) || client.user() == &*self.user.name
    }

    pub fn entry<T: Listed>(&self, path: &[&str]) -> Reply<T> {
        self.node
            .entries
            .read()
            .get(path)
            .cloned()
            .ok_or_else(ApiError::not_found)
    }

    pub fn entries_under<T: Listed, V>(&self, prefix: &[&str], view: impl Fn(&T) -> V) -> Vec<V> {
        self.node.entries.read().under(prefix).map(view).collect()
    }

    pub fn baseline(&self) -> Baseline {
        self.api.baseline()
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        Handle::current().block_on(future)
    }

    pub fn wait<T: Send + 'static>(&self, eventual: Eventual<T>) -> Reply<T> {
        Ok(self.block_on(eventual.get())?)
    }

    pub fn obey(&self, vhost: &Arc<Vhost>, order: Order) -> Reply<Position> {
        self.wait(vhost.obey(&self.node, order)?)
    }

    /// No change is answered before it is on disk.
    pub fn synced(&self, position: Position) -> Reply<()> {
        (self.block_on(self.node.synced(position)))
            .map_err(|_| ApiError::unavailable("the broker is stopping, or has lost the lead"))
    }

    /// Ends a request that removed something.
    pub fn finish(&self, position: Position) -> Reply<Done> {
        self.synced(position)?;
        self.log();
        Ok(Done::NO_CONTENT)
    }

    /// Commits what `change` stages, unless it fails, and logs who asked for it.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Editor) -> Reply<T>) -> Reply<T> {
        let mut editor = self.node.edit();
        let outcome = change(&mut editor)?;
        self.synced(editor.commit()?)?;
        self.log();
        Ok(outcome)
    }

    /// As `edit`, for a removal that tells whether it found anything.
    pub fn remove(&self, remove: impl FnOnce(&mut Editor) -> bool) -> Reply<Done> {
        self.edit(|editor| {
            remove(editor)
                .then_some(Done::NO_CONTENT)
                .ok_or_else(ApiError::not_found)
        })
    }

    pub fn log(&self) {
        info!(
            user = &*self.user.name,
            path = self.uri.path(),
            "{}",
            self.method
        );
    }
}

fn no_access(vhost: &str) -> ApiError {
    ApiError::refused(format!("No permissions in vhost '{vhost}'"))
}

/// A browser adds a saved login to any request, whichever page makes it, but says where the page
/// is from. Older ones, and all without TLS, say so only in `Origin`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let authority = origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"));
        let both = authority.zip(headers.get(HOST));
        both.is_none_or(|((_, from), host)| !host.as_bytes().eq_ignore_ascii_case(from.as_bytes()))
    })
}

/// Any site can point a name of its own at 127.0.0.1, and then send the password that all know.
fn is_addressed_locally(headers: &HeaderMap) -> bool {
    headers.get(HOST).is_none_or(|host| {
        axum::http::uri::Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host().to_ascii_lowercase();
            !name.contains('.')
                || name.ends_with(".localhost")
                || name.starts_with('[')
                || name.parse::<std::net::Ipv4Addr>().is_ok()
        })
    })
}

fn authenticate(api: &Api, peer: &Peer, headers: &HeaderMap) -> Reply<User> {
    let node = &api.node;
    if !headers.contains_key(AUTHORIZATION)
        && let Some(token) = session::token_in(headers)
    {
        let user = api
            .sessions
            .user_of(token, &node.entries.read(), peer, node.clock.now());
        return user.ok_or_else(|| ApiError::login_needed("The session has ended"));
    }
    let basic = || {
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        BASE64_STANDARD
            .decode(encoded.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
    };
    let login = basic().ok_or_else(|| ApiError::login_needed("Not_Authorized"))?;
    let mut fields = login.splitn(2, |byte| *byte == b':');
    let (user, password) = (
        fields.next().unwrap_or_default(),
        fields.next().unwrap_or_default(),
    );
    if password == GUEST.as_bytes() && !is_addressed_locally(headers) {
        return Err(ApiError::login_needed(
            "The default password works only at localhost",
        ));
    }
    let credentials = Credentials::Password { user, password };
    let user = log_in(&node.entries.read(), &node.config, peer, credentials).cloned();
    node.http_logins.count(user.is_ok());
    user.map_err(|cause| {
        warn!(peer = %peer.addr, "refusing an HTTP login: {cause}");
        ApiError::login_needed("Login failed")
    })
}
