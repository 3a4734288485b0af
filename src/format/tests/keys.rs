//! The key indexes against a scan of the key columns.

use arrow::array::UInt32Array;
use arrow::compute::{concat, take};
use fastrand::Rng;

use super::arrays::{random, scalar_types};
use super::*;

fn keyed_file(arrays: &[ArrayRef]) -> (Definition, File) {
    let names = &["a", "b"][..arrays.len()];
    let batch = RecordBatch::try_from_iter(names.iter().zip(arrays.iter().cloned())).unwrap();
    let definition = Definition::new(batch.schema_ref()).unwrap().with_primary_key(names).unwrap();
    let file = File::write(&definition, &batch, 900);
    (definition, file)
}

#[test]
fn every_row_of_a_key_is_found() {
    let types = scalar_types();
    for seed in seeds(types.len() as u64 + 8) {
        let rng = &mut Rng::with_seed(seed);
        let mut key_types = vec![&types[seed as usize % types.len()]];
        key_types.extend((seed as usize >= types.len()).then(|| &types[rng.usize(..types.len())]));
        let count = rng.usize(1..2000);
        let stored: Vec<_> = key_types.iter().map(|data_type| random(rng, data_type, count, false)).collect();
        let (definition, file) = keyed_file(&stored);

        let picks: UInt32Array = (0..rng.usize(..12)).map(|_| rng.u32(..count as u32)).collect();
        let probe = |array: &ArrayRef| {
            concat(&[&take(array, &picks, None).unwrap(), &random(rng, array.data_type(), 3, true)]).unwrap()
        };
        let probes: Vec<_> = stored.iter().map(probe).collect();
        let ordered = |arrays: &[ArrayRef]| arrays.iter().map(|a| OrderedValues::new(a).unwrap()).collect::<Vec<_>>();
        let (haystack, needles) = (ordered(&stored), ordered(&probes));
        let pairs = (0..count).flat_map(|row| (0..probes[0].len()).map(move |place| (row as u32, place)));
        let equal = |&(row, place): &(u32, usize)| {
            haystack.iter().zip(&needles).all(|(a, b)| a.get(row as usize) == b.get(place))
        };
        let expected: Vec<_> = pairs.filter(equal).collect();

        let columns = definition.primary_key_columns();
        let keys = Keys::new(KeyKind::Primary, &columns, &probes).unwrap();
        let (found, rounds, _) = file.remotely(|source| keys.find(&file.directory, source));
        assert!(found == expected, "seed {seed}: {key_types:?}");
        assert!(rounds <= 2 && (expected.is_empty() || keys.may_be_in(&file.meta)));
    }
}

#[test]
fn a_lookup_reads_at_most_one_small_block() {
    let mut shuffled: Vec<i64> = (0..20_000).map(|key| key * 3).collect();
    Rng::with_seed(0).shuffle(&mut shuffled);
    let (definition, file) = keyed_file(&[Arc::new(Int64Array::from(shuffled.clone()))]);
    let (key, row_id) = (definition.primary_key_columns(), [definition.row_id_column()]);
    let keys = |kind, columns, value| Keys::new(kind, columns, &[Arc::new(Int64Array::from(vec![value]))]).unwrap();

    let by_key = keys(KeyKind::Primary, &key, shuffled[777]);
    let (found, rounds, bytes) = file.remotely(|source| by_key.find(&file.directory, source));
    assert!(found == [(777, 0)] && rounds == 1 && bytes < 4096);

    let by_id = keys(KeyKind::RowId, &row_id, 877);
    assert_eq!(file.remotely(|source| by_id.find(&file.directory, source)), (vec![(777, 0)], 0, 0));
    for (outside, inside) in [(-1, 0), (59_998, 59_997)] {
        assert!(!keys(KeyKind::Primary, &key, outside).may_be_in(&file.meta));
        assert!(keys(KeyKind::Primary, &key, inside).may_be_in(&file.meta));
    }
}
