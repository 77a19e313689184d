//! What the server says of itself. JDBC before 19 throws on an entry that is missing, so every
//! one that it reads is here.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    CommandGetSqlInfo, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity,
    SqlSupportedTransaction, SqlTransactionIsolationLevel,
};

use SqlInfo::*;

const TEXTS: &[(SqlInfo, &str)] = &[
    (FlightSqlServerName, "Grebe"),
    (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
    (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
    (SqlIdentifierQuoteChar, "`"),
    (SqlSearchStringEscape, "\\"),
    (SqlExtraNameCharacters, ""),
    (SqlSchemaTerm, "database"),
    (SqlProcedureTerm, "procedure"),
    (SqlCatalogTerm, "catalog"),
];

const WORD_LISTS: &[(SqlInfo, &str)] = &[
    (
        SqlKeywords,
        "COMPACT DATABASES EXPLAIN LIMIT LOCATION OVERWRITE PARTITIONED SHOW TBLPROPERTIES TIMELINE USE",
    ),
    (
        SqlNumericFunctions,
        "ABS ACOS ASIN ATAN ATAN2 CEIL COS COT DEGREES EXP FLOOR LN LOG LOG10 PI POWER RADIANS ROUND SIN SQRT TAN TRUNC",
    ),
    (
        SqlStringFunctions,
        "ASCII CHR CONCAT LEFT LENGTH LOWER LTRIM REPEAT REPLACE RIGHT RTRIM SUBSTRING UPPER",
    ),
    (SqlSystemFunctions, "COALESCE IFNULL NULLIF"),
    (
        SqlDatetimeFunctions,
        "CURRENT_DATE DATE_PART DATE_TRUNC NOW TO_DATE TO_TIMESTAMP",
    ),
];

const TRUE: &[SqlInfo] = &[
    FlightSqlServerSql,
    FlightSqlServerCancel,
    FlightSqlServerBulkIngestion,
    FlightSqlServerIngestTransactionsSupported,
    SqlTransactionsSupported,
    SqlBatchUpdatesSupported,
    SqlDdlSchema,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCatalogAtStart,
    SqlCorrelatedSubqueriesSupported,
    SqlMaxRowSizeIncludesBlobs,
];

const FALSE: &[SqlInfo] = &[
    FlightSqlServerReadOnly,
    FlightSqlServerSubstrait,
    SqlDdlCatalog,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlSavepointsSupported,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];

/// Values of Flight SQL's enumerations, and masks with a bit for each value.
const NUMBERS: &[(SqlInfo, i32)] = &[
    (
        FlightSqlServerTransaction,
        SqlSupportedTransaction::Transaction as i32,
    ),
    (SqlIdentifierCase, CASE_IGNORED),
    (SqlQuotedIdentifierCase, CASE_IGNORED),
    (SqlNullOrdering, SqlNullOrdering::SqlNullsSortedHigh as i32),
    (SqlSupportedGroupBy, 0b11), // unrelated columns, and beyond the selected ones
    (SqlSupportedGrammar, 0b1),  // ODBC's minimum
    (SqlAnsi92SupportedLevel, 0b1), // entry
    (SqlOuterJoinsSupportLevel, 0b110), // limited and full
    (SqlSchemasSupportedActions, 0),
    (SqlCatalogsSupportedActions, 0),
    (SqlSupportedPositionedCommands, 0),
    (SqlSupportedSubqueries, 0b111), // in comparisons, EXISTS and IN
    (SqlSupportedUnions, 0b11),      // UNION and UNION ALL
    (
        SqlSupportedTransactionsIsolationLevels,
        1 << ISOLATION as i32,
    ),
    (SqlSupportedResultSetTypes, 0b10), // forward only
];

/// The nearest name for snapshot isolation.
const ISOLATION: SqlTransactionIsolationLevel =
    SqlTransactionIsolationLevel::SqlTransactionRepeatableRead;
const CASE_IGNORED: i32 = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32;

/// Reported as 0, which means no limit or an unknown one.
const UNSTATED_LIMITS: &[SqlInfo] = &[
    SqlMaxBinaryLiteralLength,
    SqlMaxCharLiteralLength,
    SqlMaxColumnNameLength,
    SqlMaxColumnsInGroupBy,
    SqlMaxColumnsInIndex,
    SqlMaxColumnsInOrderBy,
    SqlMaxColumnsInSelect,
    SqlMaxColumnsInTable,
    SqlMaxCursorNameLength,
    SqlMaxIndexLength,
    SqlDbSchemaNameLength,
    SqlMaxProcedureNameLength,
    SqlMaxCatalogNameLength,
    SqlMaxRowSize,
    SqlMaxStatementLength,
    SqlMaxTableNameLength,
    SqlMaxTablesInSelect,
    SqlMaxUsernameLength,
];

pub fn answer(command: CommandGetSqlInfo) -> Result<RecordBatch> {
    let mut info = SqlInfoDataBuilder::new();
    TEXTS
        .iter()
        .for_each(|(name, text)| info.append(*name, *text));
    for (name, words) in WORD_LISTS {
        info.append(
            *name,
            words.split(' ').map(str::to_owned).collect::<Vec<_>>(),
        );
    }
    TRUE.iter().for_each(|name| info.append(*name, true));
    FALSE.iter().for_each(|name| info.append(*name, false));
    NUMBERS
        .iter()
        .for_each(|(name, number)| info.append(*name, *number));
    UNSTATED_LIMITS
        .iter()
        .for_each(|name| info.append(*name, 0_i64));
    info.append(SqlMaxConnections, crate::limits::SESSIONS as i64);
    info.append(
        SqlMaxStatements,
        crate::limits::STATEMENTS_PER_SESSION as i64,
    );
    // The specification says 32 bits, but JDBC reads 64.
    info.append(SqlDefaultTransactionIsolation, ISOLATION as i64);
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    command.into_builder(&info.build()?).build()
}
