//! Users.

use super::limits::{LimitValues, USER_LIMITS};
use super::prelude::*;
use crate::broker::{Editor, Effect};
use crate::catalog::{Hashing, PasswordHash, Permission, User};
use crate::management::json::Secret;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.get("users", Administrator, list, "The users");
    routes.get("users/without-permissions", Administrator, list_without_permissions, "The users who may use no virtual host");
    routes.post("users/bulk-delete", Administrator, delete_many, "Deletes users");
    routes.get("users/{user}", Administrator, show, "A user");
    routes.put("users/{user}", Administrator, put, "Creates or replaces a user");
    routes.delete("users/{user}", Administrator, delete, "Deletes a user, and closes their connections");
}

/// With neither a password nor a hash, the user can log in only with a certificate.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct UserSpec {
    /// It counts only in a definitions file.
    #[serde(default)]
    pub name: Name,
    #[serde(skip_serializing)]
    password: Option<Secret>,
    password_hash: Option<Secret>,
    #[schemars(with = "Option<String>")]
    hashing_algorithm: Option<Hashing>,
    pub tags: Option<Tags>,
    /// If left out, they stay as they are.
    limits: Option<LimitValues>,
}

impl From<&User> for UserSpec {
    fn from(user: &User) -> Self {
        Self {
            name: Name(user.name.clone()),
            password: None,
            password_hash: Some(Secret(user.password.to_base64())),
            hashing_algorithm: Some(user.password.hashing),
            tags: Some(Tags(user.tags.clone())),
            limits: Some(LimitValues::of(&user.limits)),
        }
    }
}

impl UserSpec {
    pub fn stage(self, editor: &mut Editor, name: &str) -> Reply<Effect> {
        let current = editor.get::<User>(&[name]).unwrap_or_default();
        let hashing = self.hashing_algorithm.unwrap_or_default();
        // Some clients send the one that they do not use as an empty string.
        let given = |secret: Option<Secret>| secret.map(|it| it.0).filter(|text| !text.is_empty());
        let password = match (given(self.password), given(self.password_hash)) {
            (Some(_), Some(_)) => {
                return Err(ApiError::bad_field(
                    "password",
                    "give either it or password_hash",
                ));
            }
            (Some(same), None)
                if current.password.hashing == hashing
                    && current.password.matches(same.as_bytes()) =>
            {
                current.password
            }
            (Some(password), None) => PasswordHash::of(&password, hashing),
            (None, hash) => PasswordHash::from_base64(&hash.unwrap_or_default(), hashing)
                .map_err(|problem| ApiError::bad_field("password_hash", problem))?,
        };
        let limits = self
            .limits
            .map(|limits| limits.checked("limits", USER_LIMITS))
            .transpose()?;
        Ok(editor.put(User {
            name: new_name(name)?,
            password,
            tags: self.tags.unwrap_or_default().0,
            limits: limits.unwrap_or(current.limits),
        })?)
    }
}

fn list(call: &Call, (): ()) -> Reply<Listing<UserSpec>> {
    call.list(call.entries_under::<User, _>(&[], |it| UserSpec::from(it)))
}

fn list_without_permissions(call: &Call, (): ()) -> Reply<Listing<UserSpec>> {
    let mut users = call.entries_under::<User, _>(&[], |it| UserSpec::from(it));
    users.retain(|user| {
        call.node
            .entries
            .read()
            .under::<Permission>(&[&user.name])
            .next()
            .is_none()
    });
    call.list(users)
}

fn show(call: &Call, (): ()) -> Reply<Json<UserSpec>> {
    call.item(&UserSpec::from(&call.entry::<User>(&[call.named("user")])?))
}

fn put(call: &Call, Body(spec): Body<UserSpec>) -> Reply<Done> {
    if spec.tags.is_none() {
        return Err(ApiError::bad_field(
            "tags",
            r#"it is required; "" gives none"#,
        ));
    }
    call.edit(|editor| spec.stage(editor, call.named("user")))
        .map(Done::from)
}

fn delete(call: &Call, (): ()) -> Reply<Done> {
    call.remove(|editor| editor.remove::<User>(&[call.named("user")]))
}

#[derive(Deserialize, JsonSchema)]
struct UserNames {
    users: Vec<Name>,
}

fn delete_many(call: &Call, Body(body): Body<UserNames>) -> Reply<Done> {
    call.remove(|editor| {
        for user in &body.users {
            editor.remove::<User>(&[user]);
        }
        true
    })
}
