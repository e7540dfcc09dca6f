//! One view of Arrow's five list layouts and its map.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, GenericListViewArray, LargeListArray, ListArray,
    MapArray, MutableArrayData, OffsetSizeTrait, StructArray, UInt64Array, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};

use super::convert::{CastError, CastResult};

/// Lists whose `values` are exactly their elements. Arrow allows others, outside a slice or under
/// a null, and those must be neither checked nor kept.
pub(super) struct Lists {
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    /// The elements; for a map, a struct of keys and values.
    pub(super) values: ArrayRef,
}

impl Lists {
    pub(super) fn of(array: &dyn Array) -> CastResult<Self> {
        match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Self::gather(array, list.values(), |row| between(list.offsets(), row))
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                Self::gather(array, list.values(), |row| between(list.offsets(), row))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Self::gather(array, map.entries(), |row| between(map.offsets(), row))
            }
            DataType::ListView(_) => Self::of_view(array.as_list_view::<i32>()),
            DataType::LargeListView(_) => Self::of_view(array.as_list_view::<i64>()),
            DataType::FixedSizeList(_, size) => {
                let (values, size) = (array.as_fixed_size_list().values(), *size as usize);
                Self::gather(array, values, |row| row * size..(row + 1) * size)
            }
            other => Err(CastError::of_arrow_type(other)),
        }
    }

    fn of_view<O: OffsetSizeTrait>(list: &GenericListViewArray<O>) -> CastResult<Self> {
        Self::gather(list, list.values(), |row| {
            let start = list.value_offset(row).as_usize();
            start..start + list.value_size(row).as_usize()
        })
    }

    fn gather(
        array: &dyn Array,
        values: &dyn Array,
        span: impl Fn(usize) -> Range<usize>,
    ) -> CastResult<Self> {
        let nulls = array.nulls().cloned();
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let mut offsets = Vec::with_capacity(array.len() + 1);
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut count = 0;
        offsets.push(0);
        for row in 0..array.len() {
            let span = if is_null(row) { 0..0 } else { span(row) };
            count += span.len();
            let too_many =
                |_| CastError::at(row, "the batch has too many elements; pass smaller ones");
            offsets.push(i32::try_from(count).map_err(too_many)?);
            match runs.last_mut() {
                _ if span.is_empty() => {}
                Some(run) if run.end == span.start => run.end = span.end,
                _ => runs.push(span),
            }
        }
        let values = if runs.len() > 1 {
            let indices = runs.into_iter().flatten().map(|index| index as u64);
            take(values, &UInt64Array::from(Vec::from_iter(indices)), None)?
        } else {
            values.slice(runs.first().map_or(0, |run| run.start), count)
        };
        Ok(Self { offsets: OffsetBuffer::new(offsets.into()), nulls, values })
    }

    /// For each list, where its elements are among the values.
    pub(super) fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.offsets.len() - 1).map(|row| between(&self.offsets, row))
    }

    /// The list that holds the value at `index`.
    pub(super) fn row_of(&self, index: usize) -> usize {
        self.offsets.partition_point(|&offset| offset as usize <= index) - 1
    }

    /// Fails on the first list that has another number of elements.
    pub(super) fn check_length(&self, length: usize) -> CastResult<()> {
        let mut lengths = self.spans().map(|span| span.len()).enumerate();
        match lengths.find(|(row, found)| *found != length && self.is_valid(*row)) {
            Some((row, found)) => Err(CastError::at(
                row,
                format!("the list has {found} elements instead of {length}"),
            )),
            None => Ok(()),
        }
    }

    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// The keys and the values of a map, which some libraries hand over as a list of pairs.
    pub(super) fn pairs(&self) -> CastResult<(&ArrayRef, &ArrayRef)> {
        match self.values.as_struct_opt().map(StructArray::columns) {
            Some([keys, values]) => match (0..keys.len()).find(|&at| self.values.is_null(at)) {
                Some(index) => {
                    Err(CastError::at(self.row_of(index), "an entry of the map is null"))
                }
                None => Ok((keys, values)),
            },
            _ => Err(CastError::of_type("it was given a list of something other than pairs")),
        }
    }

    /// The same lists of other elements, or maps of other keys and values.
    pub(super) fn rebuild(
        &self,
        target: &DataType,
        mut children: Vec<ArrayRef>,
    ) -> CastResult<ArrayRef> {
        let (offsets, nulls) = (self.offsets.clone(), self.nulls.clone());
        if let DataType::Map(entry, _) = target
            && let DataType::Struct(pair) = entry.data_type()
        {
            let entries = StructArray::try_new(pair.clone(), children, None)?;
            return Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?));
        }
        match (target, children.pop()) {
            (DataType::List(element), Some(values)) => {
                Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?))
            }
            (DataType::LargeList(element), Some(values)) => {
                let offsets = OffsetBuffer::from_lengths(offsets.lengths());
                Ok(Arc::new(LargeListArray::try_new(element.clone(), offsets, values, nulls)?))
            }
            (DataType::FixedSizeList(element, size), Some(values)) => {
                self.of_fixed_size(element, *size, values)
            }
            _ => Err(CastError::of_arrow_type(target)),
        }
    }

    fn of_fixed_size(
        &self,
        element: &FieldRef,
        size: i32,
        mut values: ArrayRef,
    ) -> CastResult<ArrayRef> {
        let (length, count) = (size as usize, self.offsets.len() - 1);
        self.check_length(length)?;
        // In this layout a null has elements too.
        if values.len() != length * count {
            let data = values.to_data();
            let mut padded = MutableArrayData::try_new(vec![&data], true, length * count)?;
            for (row, span) in self.spans().enumerate() {
                match self.is_valid(row) {
                    true => padded.try_extend(0, span.start, span.end)?,
                    false => padded.try_extend_nulls(length)?,
                }
            }
            values = make_array(padded.freeze());
        }
        let (element, nulls) = (element.clone(), self.nulls.clone());
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(element, size, values, nulls, count)?))
    }
}

fn between<O: OffsetSizeTrait>(offsets: &[O], row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}
