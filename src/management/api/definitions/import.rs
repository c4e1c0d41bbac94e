//! Stages the definitions of one or more documents. The first error ends it, and names its item.

use leveret_codec::Table;

use super::super::bindings::DestinationType;
use super::super::parameters::{is_acted_on, put_global};
use super::super::prelude::*;
use super::{
    BindingSpec, Definitions, ExchangeSpec, GlobalSpec, ParameterSpec, PermissionSpec, PolicySpec,
    QueueSpec, TopicPermissionSpec, UserSpec, VhostSpec,
};
use crate::arguments::{DEAD_LETTER_EXCHANGE, Key, queue_argument_warnings};
use crate::broker::{Declared, Editor, Effect, Endpoint, NamedBinding};
use crate::catalog::{Author, GlobalParameter};
use crate::management::api::queues::NO_CONNECTION;
use crate::management::json::text;

#[derive(Serialize, JsonSchema)]
pub struct Report {
    dry_run: bool,
    /// Only in a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
    /// What is stored but not acted on, what was left as it is, and likely mistakes.
    pub notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Change {
    /// `create` or `update`.
    action: &'static str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    vhost: Option<String>,
    name: String,
}

pub struct Import<'a> {
    /// Overrides each item's virtual host.
    into: Option<&'a str>,
    importer: Option<&'a str>,
    report: Report,
}

/// Each with what starts the text of its errors.
type Documents = Vec<(String, Definitions)>;

impl<'a> Import<'a> {
    pub fn new(into: Option<&'a str>, importer: Option<&'a str>, dry_run: bool) -> Self {
        Self {
            into,
            importer,
            report: Report {
                dry_run,
                changes: dry_run.then(Vec::new),
                notes: Vec::new(),
            },
        }
    }

    pub(super) fn stage(mut self, editor: &mut Editor, mut documents: Documents) -> Reply<Report> {
        macro_rules! section {
            ($name:ident, |$spec:ident: $type:ty| $stage:expr) => {
                let mut stage = |$spec: $type| -> Reply<()> { $stage };
                for (place, document) in &mut documents {
                    for (index, $spec) in document.$name.take().into_iter().flatten().enumerate() {
                        stage($spec).map_err(|error| {
                            ApiError::bad_field(
                                &format!("{place}{}[{index}]", stringify!($name)),
                                error.reason,
                            )
                        })?;
                    }
                }
            };
        }
        if self.into.is_none() {
            section!(users, |spec: UserSpec| {
                let name = spec.name.clone();
                self.record(spec.stage(editor, &name)?, "user", None, &*name)
            });
            section!(vhosts, |spec: VhostSpec| {
                let name = spec.name.clone();
                self.record(
                    spec.stage(editor, &name, self.importer)?,
                    "vhost",
                    None,
                    &*name,
                )
            });
            section!(permissions, |spec: PermissionSpec| {
                let effect = spec.stage(editor, &spec.user, &spec.vhost)?;
                self.record(effect, "permission", Some(&spec.vhost), &*spec.user)
            });
            section!(topic_permissions, |spec: TopicPermissionSpec| {
                let effect = spec.stage(editor, &spec.user, &spec.vhost)?;
                self.record(
                    effect,
                    "topic_permission",
                    Some(&spec.vhost),
                    format_args!("{} on {}", &*spec.user, &*spec.exchange),
                )
            });
            section!(global_parameters, |spec: GlobalSpec| match &*spec.name {
                GlobalParameter::CLUSTER_ID => Ok(()),
                name => self.record(
                    put_global(editor, name, &spec.value)?,
                    "global_parameter",
                    None,
                    name
                ),
            });
        } else if documents
            .iter()
            .any(|(_, it)| it.users.is_some() || it.vhosts.is_some() || it.permissions.is_some())
        {
            self.report.notes.push(
                "users, vhosts and permissions are skipped in an import into one virtual host"
                    .into(),
            );
        }
        section!(parameters, |spec: ParameterSpec| self
            .parameter(editor, &spec));
        section!(exchanges, |spec: ExchangeSpec| self.exchange(editor, spec));
        section!(policies, |spec: PolicySpec| self.policy(editor, &spec));
        section!(queues, |spec: QueueSpec| self.queue(editor, spec));
        section!(bindings, |spec: BindingSpec| self.binding(editor, &spec));
        Ok(self.report)
    }

    fn vhost(&self, own: &Option<Name>) -> Reply<String> {
        let name = self.into.or(own.as_deref());
        name.map(String::from)
            .ok_or_else(|| ApiError::bad_field("vhost", "it is required"))
    }

    fn record(
        &mut self,
        effect: Effect,
        kind: &'static str,
        vhost: Option<&str>,
        name: impl std::fmt::Display,
    ) -> Reply<()> {
        let action = match effect {
            Effect::Created => "create",
            Effect::Updated => "update",
            Effect::Unchanged => return Ok(()),
        };
        if let Some(changes) = &mut self.report.changes {
            changes.push(Change {
                action,
                kind,
                vhost: vhost.map(String::from),
                name: name.to_string(),
            });
        }
        Ok(())
    }

    fn record_declared(
        &mut self,
        declared: Declared,
        kind: &'static str,
        vhost: &str,
        name: impl std::fmt::Display,
    ) -> Reply<()> {
        match declared {
            Declared::Created => return self.record(Effect::Created, kind, Some(vhost), name),
            Declared::Differs(how) => self.note(
                kind,
                vhost,
                name,
                format!("it exists and is left as it is: {}", how.text()),
            ),
            Declared::Exists => {}
        }
        Ok(())
    }

    fn note(
        &mut self,
        kind: &str,
        vhost: &str,
        name: impl std::fmt::Display,
        remark: impl std::fmt::Display,
    ) {
        self.report
            .notes
            .push(format!("{kind} '{name}' in vhost '{vhost}': {remark}"));
    }

    fn parameter(&mut self, editor: &mut Editor, spec: &ParameterSpec) -> Reply<()> {
        let vhost = self.vhost(&spec.vhost)?;
        let effect = spec.stage(editor, &vhost)?;
        if !is_acted_on(&spec.component) {
            self.note(
                &spec.component,
                &vhost,
                &*spec.name,
                "it is stored but not acted on",
            );
        } else if let Some(definition) = spec
            .value
            .get("definition")
            .and_then(|it| Fields::deserialize(it).ok())
        {
            self.note_idle_keys("operator policy", &vhost, &spec.name, definition.0.table());
        }
        self.record(
            effect,
            "parameter",
            Some(&vhost),
            format_args!("{}/{}", &*spec.component, &*spec.name),
        )
    }

    fn policy(&mut self, editor: &mut Editor, spec: &PolicySpec) -> Reply<()> {
        let (vhost, name) = (
            self.vhost(&spec.vhost)?,
            spec.name.as_deref().unwrap_or_default(),
        );
        let (effect, definition) = (
            spec.stage(editor, Author::User, &vhost, name)?,
            spec.definition.0.table(),
        );
        self.note_idle_keys("policy", &vhost, name, definition);
        if let Some(remark) = missing_exchange(
            editor,
            &vhost,
            definition,
            &DEAD_LETTER_EXCHANGE["x-".len()..],
        ) {
            self.note("policy", &vhost, name, remark);
        }
        self.record(effect, "policy", Some(&vhost), name)
    }

    fn note_idle_keys(&mut self, kind: &str, vhost: &str, name: &str, definition: Table) {
        let keys = definition.iter().map(|(key, _)| key);
        let idle: Vec<_> = keys
            .filter(|key| Key::of_policy(key).is_some_and(|key| !key.acts))
            .map(text)
            .collect();
        if !idle.is_empty() {
            self.note(
                kind,
                vhost,
                name,
                format!("stored but not acted on: {}", idle.join(", ")),
            );
        }
    }

    fn exchange(&mut self, editor: &mut Editor, spec: ExchangeSpec) -> Reply<()> {
        let (vhost, name) = (self.vhost(&spec.vhost)?, spec.name.clone());
        if name.starts_with("amq.") {
            if !editor.has_exchange(&vhost, &name) {
                self.note(
                    "exchange",
                    &vhost,
                    &*name,
                    "it is skipped, as its name is reserved",
                );
            }
            return Ok(());
        }
        let declared = editor.declare_exchange(&vhost, spec.definition(&name, true)?)?;
        self.record_declared(declared, "exchange", &vhost, &*name)
    }

    fn queue(&mut self, editor: &mut Editor, spec: QueueSpec) -> Reply<()> {
        let (vhost, name) = (self.vhost(&spec.vhost)?, spec.name.clone());
        if name.starts_with("amq.") {
            self.note(
                "queue",
                &vhost,
                &*name,
                "it is skipped with its bindings, as its name is reserved",
            );
            return Ok(());
        }
        let arguments = spec.arguments.0.table();
        for remark in queue_argument_warnings(arguments).chain(missing_exchange(
            editor,
            &vhost,
            arguments,
            DEAD_LETTER_EXCHANGE,
        )) {
            self.note("queue", &vhost, &*name, remark);
        }
        let declared = editor.declare_queue(&vhost, spec.definition(&name, true)?)?;
        self.record_declared(declared, "queue", &vhost, &*name)
    }

    fn binding(&mut self, editor: &mut Editor, spec: &BindingSpec) -> Reply<()> {
        let (vhost, is_queue) = (
            self.vhost(&spec.vhost)?,
            spec.destination_type == DestinationType::Queue,
        );
        let (source, destination, key) = (&*spec.source, &*spec.destination, &*spec.routing_key);
        let is_implicit = source.is_empty() && key == destination;
        if is_queue && (is_implicit || destination.starts_with("amq.")) {
            return Ok(());
        }
        let binding = NamedBinding {
            source: source.into(),
            destination: match is_queue {
                true => Endpoint::Queue {
                    name: destination.into(),
                    connection: NO_CONNECTION,
                },
                false => Endpoint::Exchange(destination.into()),
            },
            key: key.into(),
            arguments: spec.arguments.0.clone(),
        };
        let declared = editor.bind(&vhost, binding)?;
        self.record_declared(
            declared,
            "binding",
            &vhost,
            format_args!("{source} -> {destination} ({key})"),
        )
    }
}

fn missing_exchange(
    editor: &mut Editor,
    vhost: &str,
    settings: Table,
    key: &str,
) -> Option<String> {
    let name = settings.get(key)?.as_str()?;
    (!name.is_empty() && !editor.has_exchange(vhost, name))
        .then(|| format!("the dead-letter exchange {name:?} does not exist"))
}
