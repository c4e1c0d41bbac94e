//! What handlers answer, and how a query filters, sorts, pages and narrows it.

mod merged;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::call::Call;
use super::error::{ApiError, Reply};
use super::input::{Input, Query};
use super::json::Flag;
use super::openapi::Operation;
use crate::broker::Effect;
use crate::catalog::Pattern;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;

pub trait Output: 'static {
    fn respond(self) -> Response;

    fn describe(operation: &mut Operation);
}

/// An answer without a body.
pub struct Done(StatusCode);

impl Done {
    pub const NO_CONTENT: Self = Self(StatusCode::NO_CONTENT);

    pub fn created_if(is_new: bool) -> Self {
        if is_new {
            Self(StatusCode::CREATED)
        } else {
            Self::NO_CONTENT
        }
    }
}

impl From<Effect> for Done {
    fn from(effect: Effect) -> Self {
        Self::created_if(effect == Effect::Created)
    }
}

impl Output for Done {
    fn respond(self) -> Response {
        self.0.into_response()
    }

    fn describe(operation: &mut Operation) {
        operation.empty_response("2XX", "201 if it was created, and otherwise 204");
    }
}

/// The path of what was made, percent-encoded.
pub struct CreatedAt(pub String);

impl Output for CreatedAt {
    fn respond(self) -> Response {
        (StatusCode::CREATED, [(LOCATION, self.0)]).into_response()
    }

    fn describe(operation: &mut Operation) {
        operation.empty_response("201", "It is at the path in the Location header");
    }
}

/// A `T`, already encoded.
pub struct Json<T>(StatusCode, Vec<u8>, PhantomData<fn() -> T>);

impl<T: Serialize> Json<T> {
    pub fn of(value: &T) -> Self {
        let mut bytes = Vec::new();
        write(value, &mut bytes);
        Self(StatusCode::OK, bytes, PhantomData)
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self(status, self.1, self.2)
    }
}

impl<T: JsonSchema + 'static> Output for Json<T> {
    fn respond(self) -> Response {
        (self.0, [(CONTENT_TYPE, "application/json")], self.1).into_response()
    }

    fn describe(operation: &mut Operation) {
        operation.response::<T>();
    }
}

impl<T: JsonSchema + 'static> Output for Option<Json<T>> {
    fn respond(self) -> Response {
        self.map_or_else(|| Done::NO_CONTENT.respond(), Output::respond)
    }

    fn describe(operation: &mut Operation) {
        operation.response::<T>();
        operation.empty_response("204", "There is nothing to tell");
    }
}

pub struct Listing<T>(Json<Vec<T>>);

impl<T: JsonSchema + 'static> Output for Listing<T> {
    fn respond(self) -> Response {
        self.0.respond()
    }

    fn describe(operation: &mut Operation) {
        operation.query::<Shape>();
        operation.response::<Vec<T>>();
    }
}

#[derive(Deserialize, JsonSchema)]
struct Shape {
    /// The fields to keep, with commas between them and dots within them.
    columns: Option<String>,
    /// The field to sort by.
    sort: Option<String>,
    sort_reverse: Option<Flag>,
    /// From 1. The answer is then an object, whose `items` are that page.
    page: Option<usize>,
    page_size: Option<usize>,
    /// With `page`: keeps the items whose names contain this, in any case.
    name: Option<String>,
    use_regex: Option<Flag>,
    /// Keeps the items that have this, in any case, in a string among their `columns`.
    search: Option<String>,
}

impl Call {
    /// One object, narrowed to the query's `columns`.
    pub fn item<V: Serialize>(&self, view: &V) -> Reply<Json<V>> {
        let (Query(shape), mut out) = (Query::<Shape>::read(self, &[])?, Vec::new());
        Columns::parse(shape.columns.as_deref()).write(view, &mut out);
        Ok(Json(StatusCode::OK, out, PhantomData))
    }

    /// For views that are cheap to make. A filter looks at their `name`.
    pub fn list<V: Serialize + Clone>(&self, views: Vec<V>) -> Reply<Listing<V>> {
        let name = |view: &V| match SortKey::of(view, "name") {
            SortKey::Text(name) => name,
            _ => String::new(),
        };
        self.list_with(views, |view| name(view).into(), V::clone)
    }

    /// Unless the query sorts, only the items on its page are given a `view`.
    pub fn list_with<T, V: Serialize>(
        &self,
        items: Vec<T>,
        name: impl Fn(&T) -> Cow<str>,
        view: impl Fn(&T) -> V,
    ) -> Reply<Listing<V>> {
        self.list_fetching(items, name, |_| (), |(), _, _| None, |(), item| view(item))
    }

    /// As `list_with`, where views need something that is `fetch`ed for as few items as will do,
    /// and `quick_key` can sort by some fields without a view.
    pub fn list_fetching<T, F, V: Serialize>(
        &self,
        mut items: Vec<T>,
        name: impl Fn(&T) -> Cow<str>,
        fetch: impl Fn(&[T]) -> F,
        quick_key: impl Fn(&F, &T, &str) -> Option<SortKey>,
        view: impl Fn(&F, &T) -> V,
    ) -> Reply<Listing<V>> {
        let (Query(shape), total_count) = (Query::<Shape>::read(self, &[])?, items.len());
        shape.filter(&mut items, &name)?;
        let needs_all = shape.search.is_some() || shape.sort().is_some_and(|path| path != "name");
        let fetched = needs_all.then(|| fetch(&items));
        if let Some(fetched) = &fetched {
            shape.search(&mut items, |item| view(fetched, item));
        }
        match (shape.sort(), &fetched) {
            (None, _) => {}
            (Some("name"), _) | (_, None) => {
                items.sort_by_cached_key(|item| name(item).into_owned())
            }
            (Some(path), Some(fetched)) => items.sort_by_cached_key(|item| {
                quick_key(fetched, item, path)
                    .unwrap_or_else(|| SortKey::of(&view(fetched, item), path))
            }),
        }
        if Flag::is_set(shape.sort_reverse) {
            items.reverse();
        }
        let (mut out, columns) = (Vec::new(), Columns::parse(shape.columns.as_deref()));
        let shown = &items[shape.open_page(items.len(), total_count, &mut out)?];
        let fetched = fetched.unwrap_or_else(|| fetch(shown));
        Ok(shape.close_page(out, shown, |item, out| {
            columns.write(&view(&fetched, item), out)
        }))
    }
}

impl Shape {
    fn sort(&self) -> Option<&str> {
        self.sort.as_deref().filter(|path| !path.is_empty())
    }

    fn search<T, V: Serialize>(&self, items: &mut Vec<T>, view: impl Fn(&T) -> V) {
        if let Some(text) = self.search.as_deref().map(str::to_lowercase) {
            let columns = Columns::parse(self.columns.as_deref());
            items.retain(|item| columns.mention(&view(item), &text));
        }
    }

    fn filter<T>(&self, items: &mut Vec<T>, name_of: impl Fn(&T) -> Cow<str>) -> Reply<()> {
        let Some(name) = self.name.as_deref().filter(|_| self.page.is_some()) else {
            return Ok(());
        };
        let is_regex = Flag::is_set(self.use_regex);
        let source = if is_regex {
            name.into()
        } else {
            fancy_regex::escape(name)
        };
        let pattern = Pattern::new(&format!("(?i){source}"));
        let pattern = pattern.map_err(|problem| ApiError::bad_field("name", problem))?;
        items.retain(|item| pattern.matches(&name_of(item)));
        Ok(())
    }

    /// Writes a page's envelope up to its items, whose places it returns.
    fn open_page(
        &self,
        filtered_count: usize,
        total_count: usize,
        out: &mut Vec<u8>,
    ) -> Reply<Range<usize>> {
        let Some(page) = self.page else {
            return Ok(0..filtered_count);
        };
        let size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 {
            return Err(ApiError::bad_field("page", "the first is 1"));
        }
        if !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(ApiError::bad_field(
                "page_size",
                format!("it must be from 1 to {MAX_PAGE_SIZE}"),
            ));
        }
        let page_count = filtered_count.div_ceil(size);
        if page > page_count.max(1) {
            let reason = format!("page: there are only {page_count}");
            return Err(ApiError::new(
                StatusCode::BAD_REQUEST,
                "page_out_of_range",
                reason,
            ));
        }
        let shown = (page - 1) * size..filtered_count.min(page * size);
        let item_count = shown.len();
        out.extend(format!(
            r#"{{"page":{page},"page_size":{size},"page_count":{page_count},"item_count":{item_count},"filtered_count":{filtered_count},"total_count":{total_count},"items":"#
        ).bytes());
        Ok(shown)
    }

    fn close_page<T, V>(
        &self,
        mut out: Vec<u8>,
        shown: &[T],
        write: impl Fn(&T, &mut Vec<u8>),
    ) -> Listing<V> {
        out.push(b'[');
        for (index, item) in shown.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            write(item, &mut out);
        }
        out.push(b']');
        out.extend(self.page.map(|_| b'}'));
        Listing(Json(StatusCode::OK, out, PhantomData))
    }
}

fn write(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("every key is a string");
}

/// An object's fields, with their values left as text.
fn fields(json: &[u8]) -> BTreeMap<String, &RawValue> {
    serde_json::from_slice(json).unwrap_or_default()
}

/// The fields to keep, each with those to keep within it. None at all keeps everything.
#[derive(Default)]
struct Columns<'a>(BTreeMap<&'a str, Self>);

impl<'a> Columns<'a> {
    fn parse(text: Option<&'a str>) -> Self {
        /// No view is nested deeper, and this bounds the recursion.
        const MAX_DEPTH: usize = 16;
        let mut columns = Self::default();
        for path in text
            .unwrap_or_default()
            .split(',')
            .filter(|path| !path.is_empty())
        {
            let names = path.trim().splitn(MAX_DEPTH, '.');
            names.fold(&mut columns, |within, name| {
                within.0.entry(name).or_default()
            });
        }
        columns
    }

    fn write(&self, view: &impl Serialize, out: &mut Vec<u8>) {
        let start = out.len();
        write(view, out);
        if !self.0.is_empty() {
            let whole = out.split_off(start);
            self.narrow(&whole, out);
        }
    }

    fn mention(&self, view: &impl Serialize, lowercase: &str) -> bool {
        fn within(value: &serde_json::Value, text: &str) -> bool {
            match value {
                serde_json::Value::String(own) => own.to_lowercase().contains(text),
                serde_json::Value::Array(items) => items.iter().any(|it| within(it, text)),
                serde_json::Value::Object(fields) => fields.values().any(|it| within(it, text)),
                _ => false,
            }
        }
        let mut json = Vec::new();
        self.write(view, &mut json);
        serde_json::from_slice(&json).is_ok_and(|value| within(&value, lowercase))
    }

    fn narrow(&self, json: &[u8], out: &mut Vec<u8>) {
        if self.0.is_empty() || !json.starts_with(b"{") {
            return out.extend_from_slice(json);
        }
        let fields = fields(json);
        let kept = self
            .0
            .iter()
            .filter_map(|(name, within)| Some((name, within, fields.get(*name)?)));
        out.push(b'{');
        for (index, (name, within, value)) in kept.enumerate() {
            out.extend((index > 0).then_some(b','));
            write(name, out);
            out.push(b':');
            within.narrow(value.get().as_bytes(), out);
        }
        out.push(b'}');
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SortKey {
    Absent,
    /// In thousandths, as no rate is finer.
    Number(i128),
    Text(String),
}

impl SortKey {
    fn of(view: &impl Serialize, path: &str) -> Self {
        let mut json = Vec::new();
        write(view, &mut json);
        let found = path.split('.').try_fold(&json[..], |within, name| {
            Some(fields(within).remove(name)?.get().as_bytes())
        });
        match found.and_then(|json| serde_json::from_slice(json).ok()) {
            None | Some(serde_json::Value::Null) => Self::Absent,
            Some(serde_json::Value::Number(number)) => {
                Self::Number((number.as_f64().unwrap_or_default() * 1000.0) as i128)
            }
            Some(serde_json::Value::String(text)) => Self::Text(text),
            Some(other) => Self::Text(other.to_string()),
        }
    }
}
