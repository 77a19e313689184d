//! The structures of `parquet.thrift`, as far as the library reads them. A union is a struct too.

use super::thrift::Note;
use super::thrift::Shape::{
    self, Binary, Bool, Byte, Double, Integer, List, Noted, Struct, Unknown,
};

pub(super) const FILE_METADATA: Shape = Struct(&[
    Integer,
    List(&Noted(Note::SchemaElement, &SCHEMA_ELEMENT)),
    Integer,
    List(&ROW_GROUP),
    List(&KEY_VALUE),
    Binary,
    List(&Struct(&[EMPTY])),
]);

const EMPTY: Shape = Struct(&[]);
const KEY_VALUE: Shape = Struct(&[Binary, Binary]);

const SCHEMA_ELEMENT: Shape = Struct(&[
    Integer,
    Integer,
    Integer,
    Noted(Note::Name, &Binary),
    Noted(Note::Children, &Integer),
    Integer,
    Integer,
    Integer,
    Integer,
    LOGICAL_TYPE,
]);

const TIME: Shape = Struct(&[Bool, Struct(&[EMPTY; 3])]);

const LOGICAL_TYPE: Shape = Struct(&[
    EMPTY,
    EMPTY,
    EMPTY,
    EMPTY,
    Struct(&[Integer, Integer]), // DECIMAL
    EMPTY,
    TIME,
    TIME,
    Unknown,
    Struct(&[Byte, Bool]), // INTEGER
    EMPTY,
    EMPTY,
    EMPTY,
    EMPTY,
    EMPTY,
    Struct(&[Byte]),            // VARIANT
    Struct(&[Binary]),          // GEOMETRY
    Struct(&[Binary, Integer]), // GEOGRAPHY
]);

const ROW_GROUP: Shape = Struct(&[
    List(&COLUMN_CHUNK),
    Integer,
    Integer,
    List(&Struct(&[Integer, Bool, Bool])), // sorting_columns
    Integer,
    Integer,
    Integer,
]);

const COLUMN_CHUNK: Shape = Struct(&[
    Binary,
    Integer,
    COLUMN_METADATA,
    Integer,
    Integer,
    Integer,
    Integer,
]);

const COLUMN_METADATA: Shape = Struct(&[
    Integer,
    List(&Integer), // encodings
    Unknown,
    Integer,
    Integer,
    Integer,
    Integer,
    Unknown,
    Integer,
    Integer,
    Integer,
    STATISTICS,
    List(&Struct(&[Integer; 3])), // encoding_stats
    Integer,
    Integer,
    Struct(&[Integer, List(&Integer), List(&Integer)]), // size_statistics
    Struct(&[Struct(&[Double; 8]), List(&Integer)]),    // geospatial_statistics
]);

const STATISTICS: Shape = Struct(&[Binary, Binary, Integer, Integer, Binary, Binary, Bool, Bool]);

pub(super) const OFFSET_INDEX: Shape = Struct(&[List(&Struct(&[Integer; 3])), List(&Integer)]);

pub(super) const PAGE_HEADER: Shape = Struct(&[
    Noted(Note::PageType, &Integer),
    Noted(Note::PlainSize, &Integer),
    Noted(Note::StoredSize, &Integer),
    Integer,
    Struct(&[VALUES, ENCODING, Integer, Integer, STATISTICS]), // data_page_header
    EMPTY,
    Struct(&[Noted(Note::DictionaryEntries, &Integer), Integer, Bool]),
    Noted(Note::SecondVersion, &DATA_PAGE_HEADER_V2),
]);

const VALUES: Shape = Noted(Note::Values, &Integer);
const ENCODING: Shape = Noted(Note::Encoding, &Integer);

const DATA_PAGE_HEADER_V2: Shape = Struct(&[
    VALUES,
    Integer,
    Integer,
    ENCODING,
    Noted(Note::DefinitionBytes, &Integer),
    Noted(Note::RepetitionBytes, &Integer),
    Noted(Note::IsCompressed, &Bool),
    STATISTICS,
]);
