//! Keeps columns out of a SELECT's wildcards.

use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, Ident, ObjectName, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::mentions::excluded_by;
use super::upkeep::normalized;
use crate::sql::SuperfileProvider;

/// One FROM item of a SELECT.
pub(super) struct Item {
    /// What qualifies its columns.
    pub(super) name: Option<Ident>,
    /// Its columns, if it is a table.
    pub(super) schema: Option<SchemaRef>,
    pub(super) superfile: Option<SuperfileProvider>,
    /// The columns that USING has merged into an item before this one.
    pub(super) merged: Vec<Ident>,
    /// The columns that it was given, but that `*` must not show.
    pub(super) hidden: Vec<Ident>,
}

impl Item {
    pub(super) fn stores(&self, column: &str) -> bool {
        self.schema.as_ref().is_some_and(|schema| schema.fields().find(column).is_some())
    }
}

pub(super) fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

pub(super) fn wildcard_qualifier(kind: &SelectItemQualifiedWildcardKind) -> Option<&Ident> {
    match kind {
        SelectItemQualifiedWildcardKind::ObjectName(name) => last_part(name),
        SelectItemQualifiedWildcardKind::Expr(_) => None,
    }
}

/// The select item, leaving the hidden columns out if it is a wildcard.
pub(super) fn hide(mut item: SelectItem, from: &[Item], state: &SessionState) -> Vec<SelectItem> {
    match &mut item {
        SelectItem::QualifiedWildcard(kind, options) => {
            let name = |name: Option<&Ident>| name.map(|name| normalized(name, state));
            let qualified = from.iter().filter(|item| name(item.name.as_ref()) == name(wildcard_qualifier(kind)));
            except(options, qualified.flat_map(|item| &item.hidden));
        }
        SelectItem::Wildcard(options) => {
            // EXCEPT takes bare names, which are ambiguous when two items have the column.
            let may_have = |item: &&Item, column: &Ident| {
                item.superfile.is_some()
                    || item.schema.as_ref().is_none_or(|schema| schema.index_of(&column.value).is_ok())
            };
            let mut hidden = from.iter().flat_map(|item| &item.hidden);
            let ambiguous = hidden.any(|column| from.iter().filter(|item| may_have(item, column)).count() > 1);
            let bare = options.to_string().is_empty();
            if ambiguous
                && bare
                && let Some(each) = from.iter().map(|item| wildcard_of(item, state)).collect()
            {
                return each;
            }
            except(options, from.iter().flat_map(|item| &item.hidden));
        }
        _ => {}
    }
    vec![item]
}

/// `name.*`, as this item's share of a bare `*`.
fn wildcard_of(item: &Item, state: &SessionState) -> Option<SelectItem> {
    let merged: Vec<_> = item.merged.iter().map(|column| Ident::with_quote('"', normalized(column, state))).collect();
    let mut options = WildcardAdditionalOptions::default();
    except(&mut options, item.hidden.iter().chain(&merged));
    let name = SelectItemQualifiedWildcardKind::ObjectName(vec![item.name.clone()?].into());
    Some(SelectItem::QualifiedWildcard(name, options))
}

fn except<'a>(options: &mut WildcardAdditionalOptions, columns: impl Iterator<Item = &'a Ident>) {
    for column in columns {
        if excluded_by(options).iter().any(|excluded| excluded.value == column.value) {
            continue;
        }
        match &mut options.opt_except {
            Some(except) => except.additional_elements.push(column.clone()),
            none => *none = Some(ExceptSelectItem { first_element: column.clone(), additional_elements: Vec::new() }),
        }
    }
}
