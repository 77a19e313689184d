//! The Flight SQL protocol, as drivers use it.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Fields, Schema};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, CommandGetCatalogs, CommandGetDbSchemas,
    CommandGetImportedKeys, CommandGetPrimaryKeys, CommandGetSqlInfo, CommandGetTableTypes,
    CommandGetTables, CommandGetXdbcTypeInfo, CommandPreparedStatementUpdate, ProstMessageExt,
    SqlInfo,
};
use arrow_flight::{
    Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightData, FlightInfo,
};
use futures::{TryStreamExt, stream};
use grebe_client::Code;
use prost::Message;
use tonic::Request;
use tonic::transport::Channel;

use crate::driver::{Driver, query, run};
use crate::support::{
    Server, append, as_error, assert_error, batch, batch_of, cells, create_table, descriptor,
    eventually, rows,
};

/// Far more than the buffers between a server and a client hold.
const ENDLESS: &str = "SELECT v, value FROM t, generate_series(1, 100000000000)";

#[tokio::test]
async fn a_write_runs_once_for_each_get_flight_info_and_at_no_other_step() {
    let server = Server::start();
    let (client, mut driver) = (server.client().await, Driver(server.flight().await));
    client.execute("CREATE TABLE t (n INT)").await.unwrap();
    let count = driver.prepare("SELECT count(*) FROM t").await.unwrap();
    assert_eq!(
        try_schema_from_ipc_buffer(&count.dataset_schema)
            .unwrap()
            .fields()
            .len(),
        1
    );

    let insert = driver
        .prepare("INSERT INTO t VALUES (1), (2)")
        .await
        .unwrap();
    assert_eq!(
        try_schema_from_ipc_buffer(&insert.dataset_schema).unwrap(),
        Schema::empty()
    );
    driver
        .0
        .get_schema(descriptor(&run(&insert)))
        .await
        .unwrap();
    assert_eq!(driver.rows(run(&count)).await, ["0"]);

    let info = driver.info(&run(&insert)).await.unwrap();
    assert_eq!(info.total_records, 2);
    assert_eq!(driver.rows(run(&count)).await, ["2"]);
    assert_eq!(cells(&driver.fetch(&info).await.unwrap())[0][0], "2");
    assert_error(driver.fetch(&info).await, Code::NotFound, &["ticket"]);
    assert_eq!(driver.rows(run(&count)).await, ["2"]);

    // JDBC binds a batch without columns.
    let update = CommandPreparedStatementUpdate {
        prepared_statement_handle: insert.prepared_statement_handle,
    };
    let nothing = RecordBatch::new_empty(Arc::new(Schema::new(Fields::empty())));
    driver.put(&update, &nothing).await.unwrap();
    let one = batch_of([("p", Arc::new(Int64Array::from(vec![1])))]);
    assert_error(
        driver.put(&update, &one).await,
        Code::InvalidArgument,
        &["parameter"],
    );
    assert_eq!(driver.rows(run(&count)).await, ["4"]);
}

#[tokio::test]
async fn statements_and_tickets_are_bounded_and_belong_to_their_session() {
    let server = Server::start();
    let (mut driver, mut stranger) = (Driver(server.flight().await), Driver(server.flight().await));
    let first = driver.prepare("SELECT 1").await.unwrap();
    let oldest = driver.info(&run(&first)).await.unwrap();
    assert_error(
        stranger.info(&run(&first)).await,
        Code::NotFound,
        &["prepared statement"],
    );
    assert_error(stranger.fetch(&oldest).await, Code::NotFound, &["ticket"]);

    for _ in 0..256 {
        driver.info(&run(&first)).await.unwrap();
    }
    assert_error(
        driver.fetch(&oldest).await,
        Code::NotFound,
        &["ticket", "256"],
    );
    // Its plan gives way twice: it is made again, but not once the statement is closed.
    for round in 0..2 {
        if round > 0 {
            driver.info(&run(&first)).await.unwrap();
        }
        for _ in 0..256 {
            driver.prepare("SELECT 2").await.unwrap();
        }
    }
    let close = ActionClosePreparedStatementRequest {
        prepared_statement_handle: first.prepared_statement_handle.clone(),
    };
    driver
        .act("ClosePreparedStatement", close.as_any().encode_to_vec())
        .await
        .unwrap();
    assert_error(
        driver.info(&run(&first)).await,
        Code::NotFound,
        &["prepared statement"],
    );
    driver.prepare("SELECT 1").await.unwrap();
}

#[tokio::test]
async fn a_session_follows_its_cookie_or_else_its_connection() {
    let server = Server::start();
    let client = server.client().await;
    client.execute("CREATE DATABASE other").await.unwrap();
    create_table(&client, "other.t", "cow").await;
    let (mut first, mut second) = (server.flight().await, server.flight().await);
    let reply = first
        .get_flight_info(descriptor(&query("USE other")))
        .await
        .unwrap();
    let cookie = reply.metadata().get("set-cookie").unwrap().clone();

    let find_t = async |flight: &mut FlightServiceClient<Channel>, with_cookie: bool| {
        let mut request = Request::new(descriptor(&query("SELECT * FROM t")));
        if with_cookie {
            request.metadata_mut().insert("cookie", cookie.clone());
        }
        flight
            .get_flight_info(request)
            .await
            .map_or_else(|status| status.code(), |_| Code::Ok)
    };
    assert_eq!(find_t(&mut first, false).await, Code::Ok);
    assert_eq!(find_t(&mut second, false).await, Code::NotFound);
    assert_eq!(find_t(&mut second, true).await, Code::Ok);

    first
        .do_action(Action::new("CloseSession", ""))
        .await
        .unwrap();
    assert_eq!(find_t(&mut first, false).await, Code::NotFound);
    assert_eq!(find_t(&mut second, true).await, Code::Aborted);
    assert_eq!(find_t(&mut second, true).await, Code::NotFound);
}

#[tokio::test]
async fn a_session_ends_with_its_connection() {
    let server = Server::start();
    let reply = server
        .flight()
        .await
        .get_flight_info(descriptor(&query("SELECT 1")))
        .await
        .unwrap();
    // Asking keeps the session alive, until the connection that asked is gone too.
    for _ in 0..200 {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        let mut request = Request::new(descriptor(&query("SELECT 1")));
        request.metadata_mut().insert(
            "cookie",
            reply.metadata().get("set-cookie").unwrap().clone(),
        );
        if let Err(status) = server.flight().await.get_flight_info(request).await {
            return assert_error(
                Err::<(), _>(as_error(status)),
                Code::Aborted,
                &["session has ended"],
            );
        }
    }
    panic!("the session outlived its connections");
}

#[tokio::test]
async fn the_catalog_is_described() {
    let server = Server::start();
    let (client, mut driver) = (server.client().await, Driver(server.flight().await));
    client.execute("CREATE DATABASE shop").await.unwrap();
    create_table(&client, "plain", "cow").await;
    let create = "CREATE TABLE shop.orders (id BIGINT, city STRING) PARTITIONED BY (city) TBLPROPERTIES (primaryKey = 'id')";
    client.execute(create).await.unwrap();

    assert_eq!(driver.rows(CommandGetCatalogs {}).await, ["grebe"]);
    assert_eq!(
        driver.rows(CommandGetTableTypes {}).await,
        ["TABLE", "VIEW"]
    );
    assert_eq!(
        driver.rows(CommandGetDbSchemas::default()).await,
        ["grebe default", "grebe shop"]
    );
    assert_eq!(
        driver.rows(CommandGetTables::default()).await,
        ["grebe default plain TABLE", "grebe shop orders TABLE"]
    );

    let orders = CommandGetTables {
        table_name_filter_pattern: Some("ord%".into()),
        include_schema: true,
        ..Default::default()
    };
    let info = driver.info(&orders).await.unwrap();
    let tables = driver.fetch(&info).await.unwrap();
    let schema =
        try_schema_from_ipc_buffer(tables[0]["table_schema"].as_binary::<i32>().value(0)).unwrap();
    assert_eq!(
        schema
            .fields()
            .iter()
            .map(|field| field.name())
            .collect::<Vec<_>>(),
        ["id", "city"]
    );

    let keys = CommandGetPrimaryKeys {
        catalog: None,
        db_schema: Some("shop".into()),
        table: "orders".into(),
    };
    assert_eq!(
        driver.rows(keys).await,
        [
            "grebe shop orders id NULL 1",
            "grebe shop orders city NULL 2"
        ]
    );
    assert!(
        driver
            .rows(CommandGetImportedKeys {
                table: "plain".into(),
                ..Default::default()
            })
            .await
            .is_empty()
    );

    let data_type = Some(arrow_flight::sql::XdbcDataType::XdbcDecimal as i32);
    let decimal = driver.rows(CommandGetXdbcTypeInfo { data_type }).await;
    assert!(matches!(&decimal[..], [only] if only.starts_with("DECIMAL 3 38 ")));

    let info = vec![
        SqlInfo::FlightSqlServerName as u32,
        SqlInfo::FlightSqlServerTransaction as u32,
    ];
    assert_eq!(
        driver.rows(CommandGetSqlInfo { info }).await,
        ["0 {string_value=Grebe}", "8 {int32_bitmask=1}"]
    );
}

#[tokio::test]
async fn skewed_rows_fit_the_default_limit_on_messages() {
    let server = Server::start();
    let mut driver = Driver(server.flight().await);
    let skewed = "SELECT value, repeat('x', CASE WHEN value <= 12 THEN 1000000 ELSE 1 END) FROM generate_series(1, 8000)";
    let info = driver.info(&query(skewed)).await.unwrap();
    let rows = cells(&driver.fetch(&info).await.unwrap());
    let found: Vec<_> = rows
        .iter()
        .map(|row| (row[0].parse().unwrap(), row[1].len()))
        .collect();
    let expected: Vec<_> = (1..=8000)
        .map(|value| (value, if value <= 12 { 1_000_000 } else { 1 }))
        .collect();
    assert_eq!(found, expected);
}

#[tokio::test]
async fn dropping_a_result_frees_its_lock() {
    let server = Server::start();
    let (reader, other) = (server.client().await, server.client().await);
    create_table(&reader, "t", "mor").await;
    append(&reader, "t", batch(&[(1, "a", 1)])).await.unwrap();
    let mut result = reader.query(ENDLESS).await.unwrap();
    result.try_next().await.unwrap();

    other.execute("SET lock_timeout = '100ms'").await.unwrap();
    assert_error(other.execute("DROP TABLE t").await, Code::Aborted, &["t"]);
    drop(result);
    server.client().await.execute("DROP TABLE t").await.unwrap();
}

#[tokio::test]
async fn only_its_own_session_cancels_a_query() {
    let server = Server::start();
    let (mut owner, mut other) = (Driver(server.flight().await), Driver(server.flight().await));
    let cancel = async |driver: &mut Driver, info: &FlightInfo| {
        let request = CancelFlightInfoRequest::new(info.clone()).encode_to_vec();
        let results = driver.act("CancelFlightInfo", request).await.unwrap();
        CancelFlightInfoResult::decode(results[0].body.clone())
            .unwrap()
            .status()
    };
    let endless = query("SELECT * FROM generate_series(1, 100000000000)");
    let unused = owner.info(&endless).await.unwrap();
    assert_eq!(cancel(&mut owner, &unused).await, CancelStatus::Cancelled);
    assert_error(owner.fetch(&unused).await, Code::NotFound, &["ticket"]);

    let info = owner.info(&endless).await.unwrap();
    let running = owner
        .0
        .do_get(info.endpoint[0].ticket.clone().unwrap())
        .await;
    assert_eq!(
        cancel(&mut other, &info).await,
        CancelStatus::NotCancellable
    );
    assert_eq!(cancel(&mut owner, &info).await, CancelStatus::Cancelled);
    let rest = running.unwrap().into_inner().try_for_each(async |_| Ok(()));
    assert_error(rest.await.map_err(as_error), Code::Aborted, &["cancelled"]);
}

#[tokio::test]
async fn bound_values_are_limited_and_give_their_room_back() {
    let server = Server::start_with(|command| command.args(["--memory", "64MiB"]));
    let mut driver = Driver(server.flight().await);
    let values = batch_of([("p", Arc::new(Int64Array::from(vec![7; 1_500_000])))]);
    let mut bind = async |statement: Option<&_>| {
        let statement = match statement {
            Some(statement) => Clone::clone(statement),
            None => run(&driver.prepare("SELECT ? + 1").await.unwrap()),
        };
        driver.put(&statement, &values).await.map(|()| statement)
    };
    let first = bind(None).await.unwrap();
    bind(None).await.unwrap();
    assert_error(bind(None).await, Code::ResourceExhausted, &["values bound"]);
    bind(Some(&first)).await.unwrap();
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_lock_at_the_time_limit() {
    let server = Server::start_with(|command| command.args(["--query-seconds", "3"]));
    let (reader, other) = (server.client().await, server.client().await);
    create_table(&reader, "t", "mor").await;
    append(&reader, "t", batch(&[(1, "a", 1)])).await.unwrap();
    let mut result = reader.query(ENDLESS).await.unwrap();
    result.try_next().await.unwrap();

    other.execute("DROP TABLE t").await.unwrap();
    let rest = result.try_for_each(async |_| Ok(())).await;
    assert_error(rest, Code::ResourceExhausted, &["--query-seconds"]);
}

#[tokio::test]
async fn a_cancelled_write_runs_to_its_end() {
    let server = Server::start();
    let (reader, other) = (server.client().await, server.client().await);
    create_table(&reader, "t", "mor").await;
    append(&reader, "t", batch(&[(1, "a", 1)])).await.unwrap();
    let mut result = reader.query(ENDLESS).await.unwrap();
    result.try_next().await.unwrap();

    // The DROP waits for the reader. Later readers queue behind it, which shows that it has begun.
    other.execute("SET lock_timeout = '50ms'").await.unwrap();
    let has_begun = async { while other.execute("SELECT * FROM t").await.is_ok() {} };
    let mut flight = server.flight().await;
    tokio::select! {
        outcome = flight.get_flight_info(descriptor(&query("DROP TABLE t"))) => panic!("it did not wait: {outcome:?}"),
        () = has_begun => {}
    }
    flight
        .do_put(stream::iter([FlightData::new()]))
        .await
        .unwrap_err();
    drop(result);

    let is_dropped = async || rows(&other, "SHOW TABLES").await.is_empty();
    eventually("the table to go", is_dropped).await;
}
