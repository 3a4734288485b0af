//! What is written comes back, by our reader and by the `parquet` crate's.

use arrow::array::{Array, AsArray, Float64Array, StringArray, UInt32Array, make_comparator};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, Field, Float64Type};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::arrays::every_type;
use super::ordered::fixed_width_bytes;
use super::*;

fn assert_same(found: &ArrayRef, expected: &ArrayRef, context: &str) {
    assert_eq!(found.data_type(), expected.data_type(), "{context}");
    let plain = |array: &ArrayRef| cast(array, &plain_type(array.data_type())).unwrap();
    assert!(plain(found) == plain(expected), "{context}: {}", found.data_type());
}

#[test]
fn every_type_reads_back_by_both_readers() {
    for seed in seeds(6) {
        let rng = &mut Rng::with_seed(seed);
        let count = [1, 9, 5000][seed as usize % 3];
        let (definition, batch) = every_type(rng, count);
        let file = File::write(&definition, &batch, rng.usize(count.div_ceil(4)..=count));

        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.bytes.clone())).unwrap();
        let schema = reader.schema().clone();
        let standard =
            concat_batches(&schema, &reader.build().unwrap().map(Result::unwrap).collect::<Vec<_>>()).unwrap();
        assert_eq!(schema.fields().last().unwrap().metadata()["PARQUET:field_id"], "0");

        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(100..100 + count as i64));
        for (at, column) in definition.stored_columns().enumerate() {
            let context = format!("seed {seed}, column {at}");
            assert_same(standard.column(at), batch.columns().get(at).unwrap_or(&ids), &context);
            let start = rng.u32(..count as u32);
            let range = start..rng.u32(start..=count as u32);
            let (share, crowd) = (rng.f32(), rng.u32(..count as u32));
            let few: Vec<_> =
                (0..count as u32).filter(|&row| row.abs_diff(crowd) < 2 || rng.u16(..2000) == 0).collect();
            let many: Vec<_> = (0..count as u32).filter(|row| row % 2500 < 600 && rng.f32() < share).collect();
            for rows in [Rows::Range(0..count as u32), Rows::Range(range), Rows::Picked(&few), Rows::Picked(&many)] {
                let picks: UInt32Array = rows.spans(0).flatten().map(|row| row as u32).collect();
                let (found, rounds, _) = file.remotely(|source| file.directory.read(source, column, &rows));
                assert_same(&found, &take(standard.column(at), &picks, None).unwrap(), &context);
                assert!(rounds <= 1, "{context}");
            }
            if column.vector_settings().is_some() {
                let lists = cast(batch.column(at), &DataType::new_list(element_type(column), true)).unwrap();
                for &row in &few {
                    let found = file.directory.vector_bytes(&file.bytes, column.id, row).ok();
                    let vector = lists.is_valid(row as usize).then(|| lists.as_list::<i32>().value(row as usize));
                    assert_eq!(found, vector.map(|vector| fixed_width_bytes(&vector)).as_deref(), "{context}");
                }
            }
        }

        for (block, &expected) in file.directory.block_checksums().iter().enumerate() {
            let start = block as u64 * CHECKSUM_BLOCK;
            let bytes = file.bytes.read(start..file.meta.directory.offset.min(start + CHECKSUM_BLOCK)).unwrap();
            assert_eq!(crate::codec::checksum(bytes), expected);
        }
        let Tail::Read(stored, meta) = open_tail("f", file.meta.size, &file.bytes).unwrap() else { panic!() };
        assert!(stored == definition && meta == file.meta);
        let tail = Bytes::copy_from_slice(file.bytes.read(meta.tail.range()).unwrap());
        assert!(parquet_metadata(&meta, tail).unwrap().offset_index().is_some());
    }
}

fn element_type(column: &Column) -> DataType {
    match column.field.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => item.data_type().clone(),
        _ => unreachable!(),
    }
}

#[test]
fn column_ranges_are_short_and_hold_every_value() {
    for seed in seeds(12) {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(1..40);
        let (definition, batch) = every_type(rng, count);
        let file = File::write(&definition, &batch, 7);
        for (column, array) in definition.columns().iter().zip(batch.columns()) {
            let ranges = ColumnRanges::of(column, [&file.meta].into_iter()).unwrap();
            assert_eq!(ranges.nulls.value(0), array.logical_null_count() as u64);
            let values = cast(array, ranges.min.data_type()).unwrap();
            for (bound, outside) in
                [(&ranges.min, std::cmp::Ordering::Less), (&ranges.max, std::cmp::Ordering::Greater)]
            {
                let exact = array.data_type().is_integer() && array.null_count() < count;
                if bound.logical_null_count() == 1 {
                    assert!(!exact);
                    continue;
                }
                let compare = make_comparator(&values, bound, Default::default()).unwrap();
                let orders: Vec<_> =
                    (0..count).filter(|&row| values.is_valid(row)).map(|row| compare(row, 0)).collect();
                assert!(!orders.contains(&outside), "seed {seed}: {}", array.data_type());
                assert!(!exact || orders.contains(&std::cmp::Ordering::Equal));
                assert!(value_bytes(bound) <= 48);
            }
        }
    }
}

fn one_column(array: impl Array + 'static) -> (Definition, File) {
    let batch = RecordBatch::try_from_iter([("c", Arc::new(array) as ArrayRef)]).unwrap();
    let definition = Definition::new(batch.schema_ref()).unwrap();
    let file = File::write(&definition, &batch, usize::MAX);
    (definition, file)
}

#[test]
fn nan_leaves_no_bound_that_would_hide_it() {
    let (definition, file) = one_column(Float64Array::from(vec![0.0, 1.0, f64::NAN]));
    let ranges = ColumnRanges::of(&definition.columns()[0], [&file.meta].into_iter()).unwrap();
    assert_eq!(ranges.min.as_primitive::<Float64Type>().value(0).to_bits(), (-0.0f64).to_bits());
    assert!(ranges.max.is_null(0));
    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.bytes)).unwrap();
    assert_eq!(reader.metadata().row_group(0).column(0).statistics().unwrap().max_bytes_opt(), None);
}

#[test]
fn a_value_costs_one_small_page_even_beside_a_large_one() {
    let mut rng = Rng::with_seed(0);
    let mut text = |len| std::iter::repeat_with(|| rng.alphanumeric()).take(len).collect::<String>();
    let values = (0..3000).map(|row| text(if row == 1500 { 1 << 20 } else { 100 }));
    let (definition, file) = one_column(StringArray::from_iter_values(values));
    let cost = |column, row| file.remotely(|source| file.directory.read(source, column, &Rows::Picked(&[row]))).2;
    for row in [0, 1499, 1501, 2999] {
        assert!(cost(&definition.columns()[0], row) < 17 << 10);
    }
    assert!(cost(&definition.columns()[0], 1500) < (1 << 20) + (9 << 10));
}

#[test]
fn an_id_costs_eight_bytes_and_nothing_in_a_sequence() {
    let (definition, file) = one_column(Int64Array::from_iter_values((0..3000).map(|row| row * row)));
    let cost = |column| file.remotely(|source| file.directory.read(source, column, &Rows::Picked(&[1234]))).2;
    assert_eq!((cost(&definition.columns()[0]), cost(definition.row_id_column())), (8, 0));
}

#[test]
fn a_column_that_the_file_predates_is_null() {
    let (definition, file) = one_column(Float64Array::from(vec![1.0, 2.0]));
    let field = Field::new("c", DataType::Float64, true);
    let definition = definition.with_renamed_column("c", "old").unwrap().with_column(&field).unwrap();
    let read = |name| file.directory.read(&file.bytes, definition.column(name).unwrap(), &Rows::Range(0..2)).unwrap();
    assert_eq!((read("old").null_count(), read("c").null_count()), (0, 2));
    assert_eq!(ColumnRanges::of(definition.column("c").unwrap(), [&file.meta].into_iter()).unwrap().nulls.value(0), 2);
}
