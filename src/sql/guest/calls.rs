//! Follows each call of `bm25_match` and `knn` through the host's optimizer.
//!
//! The host rewrites conditions by logic alone. To it `a OR (a AND b)` is `a` and `a OR true` is
//! true, but they have other scores. So each call's query is cast to a type of its own, which keeps
//! any two from looking the same, and shows which calls never arrive at a scan.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use arrow::array::Array;
use arrow::datatypes::{DataType, Field};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};

use crate::sql::functions::Kind;

/// Starts the name of the item in a query's type. The call's number follows.
const TAG: &str = "superfile_call_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call(u64);

struct Sighting {
    last_seen: SystemTime,
    has_arrived: bool,
}

thread_local! {
    /// The host analyzes and optimizes a statement without leaving its thread, and tells us of no
    /// beginning. So this may also hold calls of earlier statements that failed.
    static CALLS: RefCell<BTreeMap<Call, Sighting>> = RefCell::default();
}

/// The call that has this type for its query, and the item that the type wraps.
fn tag_of(data_type: &DataType) -> Option<(Call, &DataType)> {
    let DataType::LargeList(item) = data_type else { return None };
    Some((Call(item.name().strip_prefix(TAG)?.parse().ok()?), item.data_type()))
}

/// A list type that no other call has: of a vector's numbers, or of the one text.
///
/// The host asks many times, and makes the cast only when it analyzes a statement that is to run.
/// So a call is expected at a scan from when it comes back with its tag.
pub(super) fn with_tag(kind: Kind, query: &DataType) -> DataType {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    if let Some((call, _)) = tag_of(query) {
        let last_seen = SystemTime::now();
        CALLS.with_borrow_mut(|calls| {
            calls.entry(call).or_insert(Sighting { last_seen, has_arrived: false }).last_seen = last_seen;
        });
        return query.clone();
    }
    let item = match query {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
            if kind == Kind::Knn && item.data_type().is_numeric() =>
        {
            item.data_type()
        }
        text if kind == Kind::Match && text.is_string() => text,
        other => return other.clone(),
    };
    DataType::LargeList(Arc::new(Field::new(format!("{TAG}{}", NEXT.fetch_add(1, Relaxed)), item.clone(), true)))
}

/// The type of the text within a tagged one.
pub(super) fn tagged_text(data_type: &DataType) -> Option<&DataType> {
    tag_of(data_type).map(|(_, item)| item).filter(|item| item.is_string())
}

/// A tagged text as text again. A tagged vector is still a vector.
pub(super) fn without_tag(query: &Expr) -> Result<Expr> {
    let is_text = |data_type: &DataType| tagged_text(data_type).is_some();
    Ok(match query {
        Expr::Cast(cast) if is_text(cast.field.data_type()) => cast.expr.as_ref().clone(),
        Expr::Literal(ScalarValue::LargeList(list), _) if is_text(list.data_type()) => match list.value(0) {
            texts if texts.is_empty() => lit(ScalarValue::Utf8(None)),
            texts => lit(ScalarValue::try_from_array(&texts, 0)?),
        },
        other => other.clone(),
    })
}

/// Records that the calls in these filters have come to a scan, and returns them.
pub(super) fn arrive<'a>(filters: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Call>> {
    let mut found = Vec::new();
    for filter in filters {
        filter.apply(|expr| {
            let tag = match expr {
                Expr::Cast(cast) => tag_of(cast.field.data_type()),
                Expr::Literal(ScalarValue::LargeList(list), _) => tag_of(list.data_type()),
                _ => None,
            };
            found.extend(tag.map(|(call, _)| call));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    let arrived = |&call| (call, Sighting { last_seen: SystemTime::now(), has_arrived: true });
    CALLS.with_borrow_mut(|calls| calls.extend(found.iter().map(arrived)));
    Ok(found)
}

/// Fails if the statement that the host has just optimized had a call that came to no scan.
pub(super) fn check_all_arrived(host: &dyn Session) -> Result<()> {
    let lost = CALLS.with_borrow(|calls| calls.values().filter(|it| !it.has_arrived).map(|it| it.last_seen).max());
    if lost.is_none_or(|lost| statement_start(host).is_some_and(|start| lost < start)) {
        return Ok(());
    }
    forget_all();
    plan_err!(
        "this query reads score, but one of its searches did not reach the table. In this session, bm25_match or knn \
         works only in a WHERE condition on one superfile table, and only where it can change which rows pass, as it \
         cannot in `a OR true`: use superfile's own SQL"
    )
}

/// For when a statement has been planned.
pub(super) fn forget_all() {
    CALLS.with_borrow_mut(BTreeMap::clear);
}

/// The host's `now()`, which is the only way in which it tells this.
fn statement_start(host: &dyn Session) -> Option<SystemTime> {
    let now = host.scalar_functions().get("now")?.call(Vec::new());
    let plan = LogicalPlanBuilder::empty(true).project([now]).and_then(LogicalPlanBuilder::build).ok()?;
    match host.optimize(&plan).ok()?.expressions().pop()?.unalias_nested().data {
        Expr::Literal(ScalarValue::TimestampNanosecond(Some(nanos), _), _) => {
            Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.try_into().ok()?))
        }
        _ => None,
    }
}
