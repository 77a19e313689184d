mod minio;
mod scripted;

use std::sync::Arc;

use grebe_base::{Env, ErrorKind, Result};

use crate::{CloudOptions, Location, S3Options, Store, Stores, stores_with};

const SECRET: &str = "aHVudGVyMmh1bnRlcjI=";

fn open(stores: &dyn Stores, url: &str) -> Result<Arc<dyn Store>> {
    stores.open(&Location::parse(url)?, "scratch")
}

fn s3_at(endpoint: &str) -> CloudOptions {
    let s3 = S3Options {
        endpoint: Some(endpoint.to_owned()),
        access_key_id: Some("grebe".to_owned()),
        secret_access_key: Some(SECRET.to_owned().into()),
        ..S3Options::default()
    };
    CloudOptions {
        s3,
        ..CloudOptions::default()
    }
}

/// No store comes of these options, so nothing can send a request.
fn refusal(options: CloudOptions, url: &str) -> String {
    let stores = stores_with(&Env::system(), options);
    let error = open(&*stores, url).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(stores.requests().iter().all(|(_, count)| *count == 0));
    assert!(!format!("{error} {stores:?}").contains(SECRET));
    error.to_string()
}

#[test]
fn without_credentials_no_client_is_built() {
    for (url, advice) in [
        ("s3://bucket/w", "AWS_ACCESS_KEY_ID"),
        ("gs://bucket/w", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://container/w", "AZURE_STORAGE_KEY"),
        ("abfss://c@acme.dfs.core.windows.net", "AZURE_STORAGE_KEY"),
    ] {
        let mut options = CloudOptions::default();
        options.azure.account = Some("acme".to_owned());
        let message = refusal(options, url);
        assert!(message.contains(advice), "{message}");
        assert!(message.contains("--instance-role"), "{message}");
    }
}

#[test]
fn unusable_settings_are_refused_by_cause() {
    type Spoil = fn(&mut S3Options);
    let cases: [(Spoil, &str); 5] = [
        (|it| it.access_key_id = None, "given together"),
        (|it| it.access_key_id = Some("id\n".into()), "line break"),
        (|it| it.region = Some(String::new()), "region is empty"),
        (|it| it.endpoint = Some("localhost:9".into()), "https://"),
        (
            |it| it.endpoint = Some("http://s3.invalid".into()),
            "--allow-http",
        ),
    ];
    for (spoil, cause) in cases {
        let mut options = s3_at("http://127.0.0.1:9");
        spoil(&mut options.s3);
        let message = refusal(options, "s3://bucket");
        assert!(message.contains(cause), "{message}");
    }
    let mut options = CloudOptions::default();
    options.gcs.service_account_file = Some("/no/such/key.json".to_owned());
    assert!(refusal(options.clone(), "gs://bucket").contains("/no/such/key.json"));
    options.gcs.service_account_file = Some(format!(r#"{{"private_key":"{SECRET}"}}"#));
    assert!(refusal(options.clone(), "gs://bucket").contains("not the key itself"));
    assert!(refusal(options, "az://container").contains("AZURE_STORAGE_ACCOUNT"));
    let with_login = s3_at(&format!("http://{SECRET}@s3.invalid"));
    assert!(refusal(with_login, "s3://bucket").contains("no user"));
}

#[test]
fn both_azure_spellings_resolve_to_one() {
    let mut options = CloudOptions::default();
    options.azure.account = Some("acme".to_owned());
    let stores = stores_with(&Env::system(), options);
    let long = Location::parse("abfss://c@acme.dfs.core.windows.net/w").unwrap();
    let short = Location::parse("az://c/w").unwrap();
    assert_eq!(stores.resolve(&short).as_ref(), Ok(&long));
    assert_eq!(stores.resolve(&long), Ok(long));
}

#[test]
fn a_url_that_is_refused_is_not_repeated() {
    for url in ["az://c/w?sig=", "https://acme.invalid/c?sig=", "s3n://id:"] {
        let error = Location::parse(&format!("{url}{SECRET}@b")).unwrap_err();
        assert!(!error.message().contains(SECRET), "{error}");
    }
}

/// Opening sends no request, and this test sends none either.
#[test]
fn the_login_of_gcloud_is_taken_for_google() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let login =
        r#"{"type":"authorized_user","client_id":"a","client_secret":"b","refresh_token":"c"}"#;
    std::fs::write(&file, login).unwrap();
    let mut options = CloudOptions::default();
    options.gcs.endpoint = Some("http://127.0.0.1:9".to_owned());
    options.gcs.service_account_file = file.path().to_str().map(str::to_owned);
    let store = open(&*stores_with(&Env::system(), options), "gs://bucket").unwrap();
    assert_eq!(store.location().request_life().as_secs(), 3600);
}
