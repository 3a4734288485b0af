//! Reads text out of any of the Arrow types that hold it.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, GenericListViewArray, LargeStringArray, OffsetSizeTrait, StringArray,
    StringViewArray,
};
use arrow::datatypes::DataType;

use crate::{Error, Result};

/// Keeps a row's positions, with the gaps between its items, within 32 bits.
const MAX_LIST_ITEMS: usize = 1_000_000;

/// Any Arrow string array, dictionary of strings, or list of those, read row by row.
pub(crate) struct TextColumn<'a> {
    array: &'a dyn Array,
    strings: Strings<'a>,
    /// For a list, the strings that each row holds.
    lists: Option<Vec<Range<usize>>>,
}

impl<'a> TextColumn<'a> {
    pub(crate) fn accepts(data_type: &DataType) -> bool {
        use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
        match data_type {
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
                Strings::accepts(item.data_type())
            }
            other => Strings::accepts(other),
        }
    }

    /// Also takes the type of an untyped NULL.
    pub(crate) fn new(array: &'a dyn Array) -> Result<Self> {
        let (values, lists) = match list_items(array) {
            Some((values, lists)) => (values.as_ref(), Some(lists)),
            None => (array, None),
        };
        let strings = Strings::new(values).ok_or_else(|| {
            Error::invalid(format!("text must be a string or a list of strings, not {}", array.data_type()))
        })?;
        if let Some(items) = lists.iter().flatten().map(Range::len).find(|&items| items > MAX_LIST_ITEMS) {
            return Err(Error::invalid(format!("a list of text has {items} items; the limit is {MAX_LIST_ITEMS}")));
        }
        Ok(Self { array, strings, lists })
    }

    /// The items of a row, which are one unless it is a list. `None` for a NULL row.
    #[inline]
    pub(super) fn items(&self, row: usize) -> Option<Range<usize>> {
        match &self.lists {
            Some(lists) => self.array.is_valid(row).then(|| lists[row].clone()),
            None => self.strings.get(row).map(|_| row..row + 1),
        }
    }

    #[inline]
    pub(super) fn item(&self, item: usize) -> Option<&'a str> {
        self.strings.get(item)
    }
}

/// The values of a list array of any layout, and the range of them that each row holds.
fn list_items(array: &dyn Array) -> Option<(&ArrayRef, Vec<Range<usize>>)> {
    fn of_list<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> (&ArrayRef, Vec<Range<usize>>) {
        (list.values(), list.offsets().windows(2).map(|ends| ends[0].as_usize()..ends[1].as_usize()).collect())
    }
    fn of_view<O: OffsetSizeTrait>(list: &GenericListViewArray<O>) -> (&ArrayRef, Vec<Range<usize>>) {
        let extents = list.offsets().iter().zip(list.sizes());
        (list.values(), extents.map(|(&start, &size)| start.as_usize()..(start + size).as_usize()).collect())
    }
    Some(match *array.data_type() {
        DataType::List(_) => of_list(array.as_list::<i32>()),
        DataType::LargeList(_) => of_list(array.as_list::<i64>()),
        DataType::ListView(_) => of_view(array.as_list_view::<i32>()),
        DataType::LargeListView(_) => of_view(array.as_list_view::<i64>()),
        DataType::FixedSizeList(_, size) => {
            let size = size as usize;
            (array.as_fixed_size_list().values(), (0..array.len()).map(|row| row * size..(row + 1) * size).collect())
        }
        _ => return None,
    })
}

enum Strings<'a> {
    Null,
    Small(&'a StringArray),
    Large(&'a LargeStringArray),
    View(&'a StringViewArray),
    Dictionary { array: &'a dyn Array, keys: Vec<usize>, values: Box<Strings<'a>> },
}

impl<'a> Strings<'a> {
    fn accepts(data_type: &DataType) -> bool {
        match data_type {
            DataType::Dictionary(_, values) => Self::accepts(values),
            other => matches!(other, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View),
        }
    }

    fn new(array: &'a dyn Array) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Null => Self::Null,
            DataType::Utf8 => Self::Small(array.as_string()),
            DataType::LargeUtf8 => Self::Large(array.as_string()),
            DataType::Utf8View => Self::View(array.as_string_view()),
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let values = Box::new(Self::new(dictionary.values())?);
                if dictionary.values().is_empty() {
                    return Some(Self::Null);
                }
                Self::Dictionary { array, keys: dictionary.normalized_keys(), values }
            }
            _ => return None,
        })
    }

    fn get(&self, index: usize) -> Option<&'a str> {
        match *self {
            Self::Null => None,
            Self::Small(array) => array.is_valid(index).then(|| array.value(index)),
            Self::Large(array) => array.is_valid(index).then(|| array.value(index)),
            Self::View(array) => array.is_valid(index).then(|| array.value(index)),
            Self::Dictionary { array, ref keys, ref values } => {
                values.get(keys[index]).filter(|_| array.is_valid(index))
            }
        }
    }
}
