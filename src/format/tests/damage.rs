//! Files that are damaged, foreign or too new get an error, never a panic or a wrong description.

use arrow::array::StringArray;
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;

use super::arrays::every_type;
use super::directory::Layout;
use super::footer::seal;
use super::*;

fn small_file() -> (RecordBatch, File) {
    let texts: ArrayRef = Arc::new(StringArray::from(vec!["oak", "oak elm", "elm fir ash"]));
    let batch = RecordBatch::try_from_iter([("body", texts)]).unwrap();
    let definition = Definition::new(batch.schema_ref()).unwrap().with_option("text", "body").unwrap();
    let file = File::write(&definition, &batch, 2);
    (batch, file)
}

/// Opens a file as storage does, but from as short a suffix as it asks for.
fn open(bytes: &[u8]) -> Result<FileMeta> {
    let mut len = bytes.len().min(8);
    loop {
        match open_tail("f.parquet", bytes.len() as u64, &bytes[bytes.len() - len..])? {
            Tail::Needs(more) => {
                assert!(more as usize > len);
                len = more as usize;
            }
            Tail::Read(_, meta) => return Ok(meta),
        }
    }
}

fn refusal(bytes: &[u8]) -> String {
    let message = open(bytes).unwrap_err().to_string();
    assert!(message.contains("f.parquet"), "{message}");
    message
}

#[test]
fn any_damage_to_the_tail_is_found() {
    let (_, File { mut bytes, meta, .. }) = small_file();
    assert_eq!(open(&bytes).unwrap(), meta);
    let mut rng = Rng::with_seed(0);
    for at in meta.tail.offset as usize..bytes.len() {
        let bit = 1 << rng.u8(..8);
        bytes[at] ^= bit;
        assert!(refusal(&bytes).contains("damaged"), "byte {at}");
        bytes[at] ^= bit;
    }
    for len in (0..bytes.len()).step_by(97).chain([4, 8, bytes.len() - 1]) {
        assert!(refusal(&bytes[..len]).contains("damaged"));
    }
    assert!(refusal(&bytes[1..]).contains("damaged"));
}

#[test]
fn plain_and_rewritten_parquet_are_told_apart() {
    let (batch, file) = small_file();
    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.bytes)).unwrap();
    let mut copied = reader.metadata().file_metadata().key_value_metadata().unwrap().clone();
    copied.retain(|pair| pair.key.starts_with("superfile."));
    for (keys, expected) in [(None, "is plain Parquet, not a superfile"), (Some(copied), "another tool rewrote it")] {
        let properties = WriterProperties::builder().set_key_value_metadata(keys).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        assert!(refusal(&writer.into_inner().unwrap()).contains(expected));
    }
}

#[test]
fn newer_versions_are_refused() {
    let (_, File { mut bytes, mut meta, .. }) = small_file();
    let tail = &mut bytes[meta.tail.offset as usize..];
    let value_of = |tail: &[u8], key: &[u8]| tail.windows(key.len()).rposition(|w| w == key).unwrap() + key.len() + 2;
    tail[value_of(tail, b"superfile.version")] = b'2';
    let at = value_of(tail, b"superfile.seal");
    tail[at..at + 40].fill(b'0');
    seal(tail, meta.tail.offset).unwrap();
    assert!(refusal(&bytes).contains("has superfile format version 2, and this build reads version 1"));

    meta.check_analyzer("f").unwrap();
    meta.analyzer_version += 1;
    assert!(meta.check_analyzer("f").unwrap_err().to_string().contains("analyzer version"));
}

/// Checksums stop such bytes long before they get here; this is the second line of defence.
#[test]
fn mutated_directories_and_pages_never_panic() {
    let mut rng = Rng::with_seed(0);
    let (definition, batch) = every_type(&mut rng, 120);
    let File { mut bytes, meta, directory: intact } = File::write(&definition, &batch, 70);
    let is_ours = |column: &&Column| intact.column(column.id).unwrap().layout != Layout::Other;
    let ours: Vec<_> = definition.stored_columns().filter(is_ours).collect();
    let row_id = [definition.row_id_column()];
    let ids = Keys::new(KeyKind::RowId, &row_id, &[Arc::new(Int64Array::from(vec![100, 219]))]).unwrap();
    let mut opened = 0;
    for seed in seeds(1500) {
        let rng = &mut Rng::with_seed(seed);
        let column = ours[rng.usize(..ours.len())];
        let page = intact.column(column.id).unwrap().leaves[0].page_of(rng.u32(..120)).unwrap();
        let span = if seed % 2 == 0 { meta.directory.range() } else { page.chunk.offset..page.bytes.end };
        let near = rng.u64(span.clone()).min(if seed % 4 == 1 { page.bytes.start + rng.u64(..30) } else { u64::MAX });
        let (at, len) = (near as usize, rng.usize(1..4));
        let saved = bytes[at..at + len].to_vec();
        bytes[at..at + len]
            .iter_mut()
            .for_each(|byte| *byte = if rng.bool() { rng.u8(..) } else { *byte ^ 1 << rng.u8(..8) });
        if let Ok(directory) = Directory::open(bytes.read(meta.directory.range()).unwrap()) {
            opened += 1;
            for column in ours.iter().filter(|other| seed % 2 == 0 || other.id == column.id) {
                for rows in [Rows::Range(0..120), Rows::Picked(&[3, 69, 70, 100])] {
                    directory.want(&bytes, column, &rows);
                    let len = directory.read(&bytes, column, &rows).map(|array| array.len());
                    assert_eq!(len.unwrap_or(rows.len()), rows.len());
                }
                let _ = directory.vector_bytes(&bytes, column.id, rng.u32(..130));
            }
            assert!(ids.find(&directory, &bytes).unwrap_or_default().iter().all(|&(row, _)| row < 120));
        }
        bytes[at..at + len].copy_from_slice(&saved);
    }
    assert!(opened > 0);
}
