//! A listing of which each node has a part. Each filters and sorts its own, and sends only as
//! many items as could fall on the page or before it.

use std::borrow::Cow;
use std::marker::PhantomData;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Columns, DEFAULT_PAGE_SIZE, Json, Listing, Shape, SortKey};
use crate::catalog::NodeId;
use crate::management::call::Call;
use crate::management::error::Reply;
use crate::management::input::{Input, Query};
use crate::management::json::Flag;
use crate::store;

/// The same through any node, so that pages from different ones fit together.
type Order = (SortKey, i64, NodeId, usize);

#[derive(Serialize, Deserialize)]
struct Part {
    total_count: usize,
    filtered_count: usize,
    /// Each as JSON.
    items: Vec<(Order, Vec<u8>)>,
}

impl Call {
    /// As `list_with`, for this node's `items`, which are in the order of their `rank`.
    pub fn list_merged<T, V: Serialize>(
        &self,
        mut items: Vec<T>,
        name: impl Fn(&T) -> Cow<str>,
        rank: impl Fn(&T) -> i64,
        view: impl Fn(&T) -> V,
    ) -> Reply<Listing<V>> {
        let is_part = self.forwarded.as_ref().map(|caller| caller.is_part);
        let is_whole = is_part == Some(false) || self.optional("connection").is_some();
        let Some(cluster) = self.api.cluster().filter(|_| !is_whole) else {
            return self.list_with(items, name, view);
        };
        let (Query(shape), total_count) = (Query::<Shape>::read(self, &[])?, items.len());
        let columns = Columns::parse(shape.columns.as_deref());
        shape.filter(&mut items, name)?;
        shape.search(&mut items, &view);
        let key = |item| {
            shape
                .sort()
                .map_or(SortKey::Absent, |by| SortKey::of(&view(item), by))
        };
        let ordered = (items.iter().enumerate())
            .map(|(index, item)| ((key(item), rank(item), cluster.id(), index), item));
        let mut ordered = Vec::from_iter(ordered);
        shape.keep_first(&mut ordered);
        let encode = |(order, item)| {
            let mut json = Vec::new();
            columns.write(&view(item), &mut json);
            (order, json)
        };
        let mut all = Part {
            total_count,
            filtered_count: items.len(),
            items: ordered.into_iter().map(encode).collect(),
        };
        if is_part.is_some() {
            return Ok(Listing(Json(
                StatusCode::OK,
                store::encode(&all),
                PhantomData,
            )));
        }
        for part in self.other_parts::<Part>() {
            all.total_count += part.total_count;
            all.filtered_count += part.filtered_count;
            all.items.extend(part.items);
        }
        shape.keep_first(&mut all.items);
        let mut out = Vec::new();
        let shown = shape.open_page(all.filtered_count, all.total_count, &mut out)?;
        let shown = all.items.get(shown).unwrap_or_default();
        Ok(shape.close_page(out, shown, |(_, json), out| out.extend(json)))
    }
}

impl Shape {
    /// Sorts them, and drops what comes after the page.
    fn keep_first<T>(&self, items: &mut Vec<(Order, T)>) {
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if Flag::is_set(self.sort_reverse) {
            items.reverse();
        }
        if let Some(page) = self.page {
            items.truncate(page.saturating_mul(self.page_size.unwrap_or(DEFAULT_PAGE_SIZE)));
        }
    }
}
