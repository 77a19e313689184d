//! Against a loopback server with set answers: what MinIO cannot be made to say, and the requests
//! that go to Google and Azure.

use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, Error, ErrorKind};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{SECRET, open, s3_at};
use crate::{CloudOptions, Permit, check_create_if_absent, fenced, stores_with};

/// Answers requests with these statuses, and the request's own head as the body.
/// Gives its endpoint and the heads, in lower case.
async fn serve(statuses: &'static [u16]) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&heads);
    Env::system().spawn(async move {
        for status in statuses {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            // Closing with a body unread would reset the connection.
            let length = head
                .lines()
                .find_map(|it| it.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
            stream.read_exact(&mut body).await.unwrap();
            seen.lock().push(head.to_lowercase());
            let reply = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\netag: \"1\"\r\n\
                 last-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\ncontent-length: {}\r\n\r\n{head}",
                head.len()
            );
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
        Ok(())
    });
    (endpoint, heads)
}

#[tokio::test]
async fn google_and_azure_are_asked_to_create_only_if_absent() {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    let key = r#"{"private_key":"","private_key_id":"","client_email":"","disable_oauth":true}"#;
    std::fs::write(&key_file, key).unwrap();
    for (url, condition) in [
        ("gs://bucket/t", "x-goog-if-generation-match: 0"),
        ("az://bucket/t", "if-none-match: *"),
    ] {
        let (endpoint, heads) = serve(&[200, 412, 200]).await;
        let mut options = CloudOptions::default();
        options.gcs.endpoint = Some(endpoint.clone());
        options.gcs.service_account_file = key_file.path().to_str().map(str::to_owned);
        options.azure.endpoint = Some(endpoint);
        options.azure.account = Some("acme".to_owned());
        options.azure.access_key = Some(SECRET.to_owned().into());
        let store = open(&*stores_with(&Env::system(), options), url).unwrap();
        assert_eq!(store.put_if_absent("x", Bytes::new()).await, Ok(true));
        assert_eq!(store.put_if_absent("x", Bytes::new()).await, Ok(false));
        assert!(!format!("{store:?}").contains(SECRET));
        let head = heads.lock()[0].replace("%2f", "/");
        assert!(head.starts_with("put /bucket/t/x "), "{head}");
        assert!(head.contains(condition), "{head}");
    }
}

#[tokio::test]
async fn a_conflict_with_a_put_that_failed_is_not_taken_for_the_file() {
    let (endpoint, _) = serve(&[409, 404, 200]).await;
    let store = open(&*stores_with(&Env::system(), s3_at(&endpoint)), "s3://b").unwrap();
    assert_eq!(store.put_if_absent("x", Bytes::new()).await, Ok(true));
}

#[tokio::test]
async fn retries_are_few_and_an_echoed_token_is_hidden() {
    let (endpoint, heads) = serve(&[503; 10]).await;
    let mut options = s3_at(&endpoint);
    options.s3.session_token = Some("hunter2".to_owned().into());
    let store = open(&*stores_with(&Env::system(), options), "s3://b").unwrap();
    let error = store.get("x").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(heads.lock().len(), 4);
    assert!(error.message().contains("token: <secret>"), "{error}");
}

#[tokio::test]
async fn a_full_bucket_is_a_sure_refusal_only_at_the_first_attempt() {
    let (endpoint, heads) = serve(&[507, 503, 507]).await;
    let store = open(&*stores_with(&Env::system(), s3_at(&endpoint)), "s3://b").unwrap();
    for (kind, requests) in [
        (ErrorKind::ResourceExhausted, 1),
        (ErrorKind::Unavailable, 3),
    ] {
        let error = store.put_if_absent("x", Bytes::new()).await.unwrap_err();
        assert_eq!((error.kind(), heads.lock().len()), (kind, requests));
        assert!(error.message().contains("storage is full"), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_ignores_the_condition_is_found_out() {
    let (endpoint, _) = serve(&[200, 200]).await;
    let store = open(&*stores_with(&Env::system(), s3_at(&endpoint)), "s3://b").unwrap();
    let error = check_create_if_absent(&*store).await.unwrap_err();
    assert!(error.message().contains("only if absent"), "{error}");
}

#[tokio::test]
async fn a_sas_token_is_hidden_however_the_client_encodes_it() {
    for signature in [
        "c2ln%2bbmF0dXJl/aHVudGVyMg==",
        "c2ln+bmF0dXJl%2FaHVudGVyMg%3D%3D",
    ] {
        let (endpoint, heads) = serve(&[403; 4]).await;
        let mut options = CloudOptions::default();
        options.azure.endpoint = Some(endpoint);
        options.azure.account = Some("acme".to_owned());
        options.azure.sas_token = Some(format!("?se=2030-01-01T00:00Z&sig={signature}").into());
        let store = open(&*stores_with(&Env::system(), options), "az://c/t").unwrap();
        let errors = [
            store.delete(&["x".to_owned()]).await.unwrap_err(),
            store.list("").await.unwrap_err(),
            store.get("x").await.unwrap_err(),
        ];
        assert!(heads.lock().iter().all(|it| it.contains("ahvudgvymg")));
        for error in errors {
            assert!(error.message().contains("sig=<secret>"), "{error}");
            assert!(!error.message().contains("bmF0dXJl"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_signed_put_is_not_sent_again_once_its_permit_has_ended() {
    let (endpoint, heads) = serve(&[503, 200]).await;
    let (env, seen) = (Env::system(), Arc::clone(&heads));
    let permit = Permit::new(move || match seen.lock().len() {
        0 => Ok(()),
        _ => Err(Error::unavailable("no lease")),
    });
    let stores = stores_with(&env, s3_at(&endpoint));
    let stores = fenced(stores, &env, move || Ok(permit.clone()));
    let store = open(&*stores, "s3://b").unwrap();
    let error = store.put("x", Bytes::new()).await.unwrap_err();
    assert!(error.message().contains("no lease"), "{error}");
    assert_eq!(heads.lock().len(), 1);
    assert_eq!(store.size("x").await.map(|it| it.is_some()), Ok(true));
}
