//! Against a loopback server with set answers: what MinIO cannot be made to say, and the requests
//! that go to Google and Azure.

use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, Error, ErrorKind};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{SECRET, open, s3_at};
use crate::{
    AzureOptions, CloudOptions, Permit, check_create_if_absent, fenced, stores_with, watch_puts,
};

/// In place of a status: the request is read, and never answered.
const STALL: u16 = 0;

/// Answers requests with these statuses, and the request's own head as the body.
/// Gives its endpoint and the heads, in lower case.
async fn serve(statuses: &'static [u16]) -> (String, Arc<Mutex<Vec<String>>>) {
    serve_bodies(statuses.iter().map(|it| (*it, None)).collect()).await
}

async fn serve_bodies(answers: Vec<(u16, Option<String>)>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&heads);
    Env::system().spawn(async move {
        let mut stalled = Vec::new();
        for (status, answer) in answers {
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
            if status == STALL {
                stalled.push(stream);
                continue;
            }
            let head = answer.unwrap_or(head);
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
async fn a_refusal_of_the_credentials_is_final_and_an_echoed_token_is_hidden() {
    let (endpoint, heads) = serve(&[403, 401]).await;
    let mut options = s3_at(&endpoint);
    options.s3.session_token = Some("hunter2".to_owned().into());
    let store = open(&*stores_with(&Env::system(), options), "s3://b").unwrap();
    for requests in 1..=2 {
        let error = store.get("x").await.unwrap_err();
        assert_eq!(
            (error.kind(), heads.lock().len()),
            (ErrorKind::PermissionDenied, requests)
        );
        assert!(error.message().contains("token: <secret>"), "{error}");
    }
}

#[tokio::test]
async fn a_put_is_repeated_and_its_caller_hears_if_an_attempt_may_yet_land() {
    let (endpoint, heads) = serve(&[503, 503, 429, 503, 503, 200, STALL, 200, 500, 200]).await;
    let store = open(&*stores_with(&Env::system(), s3_at(&endpoint)), "s3://b").unwrap();
    for (may_land, requests) in [(false, 6), (true, 8), (true, 10)] {
        assert_eq!(
            watch_puts(store.put("x", Bytes::new())).await,
            (Ok(()), may_land)
        );
        assert_eq!(heads.lock().len(), requests);
    }
}

#[tokio::test]
async fn a_bucket_in_another_region_is_named_with_the_remedy() {
    let body = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>";
    let (endpoint, _) = serve_bodies(vec![(400, Some(body.to_owned()))]).await;
    let store = open(&*stores_with(&Env::system(), s3_at(&endpoint)), "s3://b").unwrap();
    let error = store.list("").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(
        error.message().contains("pass --s3-region eu-west-1"),
        "{error}"
    );
}

#[tokio::test]
async fn s3_is_told_of_the_kms_key_and_of_who_pays() {
    let (endpoint, heads) = serve(&[200]).await;
    let mut options = s3_at(&endpoint);
    (options.s3.sse_kms_key, options.s3.requester_pays) = (Some("key-1".to_owned()), true);
    let store = open(&*stores_with(&Env::system(), options), "s3://b").unwrap();
    store.put("x", Bytes::new()).await.unwrap();
    let head = &heads.lock()[0];
    assert!(
        head.contains("x-amz-server-side-encryption-aws-kms-key-id: key-1"),
        "{head}"
    );
    assert!(head.contains("x-amz-request-payer: requester"), "{head}");
}

#[tokio::test]
async fn a_service_principal_logs_in_to_azure() {
    let token = r#"{"access_token":"t0ken","expires_in":3600}"#;
    let (endpoint, heads) = serve_bodies(vec![(200, Some(token.to_owned())), (200, None)]).await;
    let mut options = CloudOptions::default();
    options.azure = AzureOptions {
        endpoint: Some(endpoint.clone()),
        authority_host: Some(endpoint),
        account: Some("acme".to_owned()),
        client_id: Some("app".to_owned()),
        client_secret: Some(SECRET.to_owned().into()),
        tenant_id: Some("tenant".to_owned()),
        ..options.azure
    };
    let store = open(&*stores_with(&Env::system(), options), "az://c/t").unwrap();
    store.put("x", Bytes::new()).await.unwrap();
    let heads = heads.lock();
    assert!(heads[0].starts_with("post /tenant/oauth2/"), "{heads:?}");
    assert!(
        heads[1].contains("authorization: bearer t0ken"),
        "{heads:?}"
    );
}

#[tokio::test]
async fn an_empty_folder_of_a_hierarchical_namespace_is_listed() {
    let listing = |blobs: &str| {
        (
            200,
            Some(format!(
                "<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>"
            )),
        )
    };
    let folder = "<BlobPrefix><Name>t/base_7/</Name></BlobPrefix>";
    let (endpoint, _) = serve_bodies(vec![listing(""), listing(folder), listing("")]).await;
    let mut options = CloudOptions::default();
    options.azure.endpoint = Some(endpoint);
    options.azure.account = Some("acme".to_owned());
    options.azure.access_key = Some(SECRET.to_owned().into());
    let store = open(&*stores_with(&Env::system(), options), "az://c/t").unwrap();
    let files = store.list_with_empty_folders().await.unwrap();
    assert_eq!(
        Vec::from_iter(files.iter().map(|it| (&*it.path, it.size))),
        [("base_7", 0)]
    );
}

#[tokio::test]
async fn a_full_bucket_is_a_sure_refusal_only_at_the_first_attempt() {
    let (endpoint, heads) = serve(&[507, 500, 507]).await;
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
