//! The flags for object storage and HDFS. Their comments are the text of `--help`.
//!
//! Where a flag and its `GREBE_` variable are both missing, the cloud's own variable counts.

use clap::builder::BoolishValueParser;
use grebe_storage::{
    AzureOptions, CloudOptions, GcsOptions, HdfsOptions, Location, S3Options, Secret,
};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Object storage and HDFS")]
pub struct StorageArgs {
    /// The URL of an S3 server other than Amazon's [or: AWS_ENDPOINT_URL]
    #[arg(long, env = "GREBE_S3_ENDPOINT", value_name = "URL")]
    s3_endpoint: Option<String>,
    /// The bucket's region [or: AWS_REGION] [default: us-east-1]
    #[arg(long, env = "GREBE_S3_REGION", value_name = "NAME")]
    s3_region: Option<String>,
    /// The id of an access key [or: AWS_ACCESS_KEY_ID]
    #[arg(long, env = "GREBE_S3_ACCESS_KEY_ID", value_name = "TEXT")]
    s3_access_key_id: Option<String>,
    /// Its secret; prefer a variable, which other users cannot see [or: AWS_SECRET_ACCESS_KEY]
    #[arg(long, env = "GREBE_S3_SECRET_ACCESS_KEY", value_name = "TEXT")]
    #[arg(hide_env_values = true)]
    s3_secret_access_key: Option<Secret>,
    /// The token of a temporary key [or: AWS_SESSION_TOKEN]
    #[arg(long, env = "GREBE_S3_SESSION_TOKEN", value_name = "TEXT")]
    #[arg(hide_env_values = true)]
    s3_session_token: Option<Secret>,
    /// Encrypt new objects with this key of AWS's Key Management Service
    #[arg(long, env = "GREBE_S3_SSE_KMS_KEY", value_name = "ID")]
    s3_sse_kms_key: Option<String>,
    /// Put the bucket's name in the host name, and not in the path
    #[arg(long, env = "GREBE_S3_VIRTUAL_HOSTS", value_parser = BoolishValueParser::new())]
    s3_virtual_hosts: bool,
    /// Agree to pay for the requests to a requester-pays bucket
    #[arg(long, env = "GREBE_S3_REQUESTER_PAYS", value_parser = BoolishValueParser::new())]
    s3_requester_pays: bool,
    /// The URL of a Cloud Storage server other than Google's
    #[arg(long, env = "GREBE_GCS_ENDPOINT", value_name = "URL")]
    gcs_endpoint: Option<String>,
    /// A service account's JSON key, or gcloud's login [or: GOOGLE_APPLICATION_CREDENTIALS]
    #[arg(long, env = "GREBE_GCS_SERVICE_ACCOUNT", value_name = "FILE")]
    gcs_service_account: Option<String>,
    /// The URL of an account's Blob service, outside Azure's public cloud
    #[arg(long, env = "GREBE_AZURE_ENDPOINT", value_name = "URL")]
    azure_endpoint: Option<String>,
    /// The storage account of az:// URLs [or: AZURE_STORAGE_ACCOUNT]
    #[arg(long, env = "GREBE_AZURE_ACCOUNT", value_name = "NAME")]
    azure_account: Option<String>,
    /// The account's key [or: AZURE_STORAGE_KEY]
    #[arg(long, env = "GREBE_AZURE_KEY", value_name = "TEXT")]
    #[arg(hide_env_values = true)]
    azure_key: Option<Secret>,
    /// A shared access signature, in place of the key [or: AZURE_STORAGE_SAS_TOKEN]
    #[arg(long, env = "GREBE_AZURE_SAS_TOKEN", value_name = "TEXT")]
    #[arg(hide_env_values = true)]
    azure_sas_token: Option<Secret>,
    /// A service principal's id [or: AZURE_CLIENT_ID]
    #[arg(long, env = "GREBE_AZURE_CLIENT_ID", value_name = "TEXT")]
    azure_client_id: Option<String>,
    /// Its secret, in place of the key [or: AZURE_CLIENT_SECRET]
    #[arg(long, env = "GREBE_AZURE_CLIENT_SECRET", value_name = "TEXT")]
    #[arg(hide_env_values = true)]
    azure_client_secret: Option<Secret>,
    /// Its tenant [or: AZURE_TENANT_ID]
    #[arg(long, env = "GREBE_AZURE_TENANT_ID", value_name = "TEXT")]
    azure_tenant_id: Option<String>,
    /// Where no key is given, ask the cloud's metadata service for this machine's identity
    #[arg(long, env = "GREBE_INSTANCE_ROLE", value_parser = BoolishValueParser::new())]
    instance_role: bool,
    /// Allow an http:// endpoint that is not on loopback [or: AWS_ALLOW_HTTP=true]
    #[arg(long, env = "GREBE_ALLOW_HTTP", value_parser = BoolishValueParser::new())]
    allow_http: bool,
    /// The NameNode of hdfs:///PATH, as hdfs://HOST:PORT
    #[arg(long, env = "GREBE_DEFAULT_FS", value_name = "URL", value_parser = parse_name_node)]
    default_fs: Option<Location>,
    /// The folder with core-site.xml and hdfs-site.xml, for nameservices and Kerberos
    #[arg(long, env = "GREBE_HADOOP_CONF", value_name = "FOLDER", value_parser = parse_folder)]
    hadoop_conf: Option<String>,
}

fn parse_name_node(text: &str) -> Result<Location, &'static str> {
    let names_one =
        |url: &Location| matches!(url.hdfs_url(), Some((host, "/")) if !host.is_empty());
    (Location::parse(text).ok().filter(names_one)).ok_or("expected hdfs://HOST:PORT, with no path")
}

fn parse_folder(text: &str) -> Result<String, &'static str> {
    let is_folder = std::path::Path::new(text).is_dir();
    is_folder.then(|| text.to_owned()).ok_or("no such folder")
}

impl StorageArgs {
    pub fn options(&self) -> CloudOptions {
        self.options_in(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
    }

    fn options_in(&self, variable: impl Fn(&str) -> Option<String>) -> CloudOptions {
        let either = |flag: &Option<String>, names: &[&str]| {
            (flag.clone()).or_else(|| names.iter().find_map(|name| variable(name)))
        };
        let secret = |name| variable(name).map(Secret::from);
        let endpoints = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
        let mut s3 = S3Options {
            endpoint: either(&self.s3_endpoint, &endpoints),
            region: either(&self.s3_region, &["AWS_REGION", "AWS_DEFAULT_REGION"]),
            access_key_id: self.s3_access_key_id.clone(),
            secret_access_key: self.s3_secret_access_key.clone(),
            session_token: self.s3_session_token.clone(),
            sse_kms_key: self.s3_sse_kms_key.clone(),
            virtual_hosts: self.s3_virtual_hosts,
            requester_pays: self.s3_requester_pays,
        };
        // Credentials come whole from one place: another identity's token would spoil a key.
        if s3.access_key_id.is_none() && s3.secret_access_key.is_none() {
            s3.access_key_id = variable("AWS_ACCESS_KEY_ID");
            s3.secret_access_key = secret("AWS_SECRET_ACCESS_KEY");
            s3.session_token = s3.session_token.or(secret("AWS_SESSION_TOKEN"));
        }
        let accounts = ["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"];
        let mut azure = AzureOptions {
            endpoint: self.azure_endpoint.clone(),
            account: either(&self.azure_account, &accounts),
            access_key: self.azure_key.clone(),
            sas_token: self.azure_sas_token.clone(),
            client_id: either(&self.azure_client_id, &["AZURE_CLIENT_ID"]),
            client_secret: self.azure_client_secret.clone(),
            tenant_id: either(&self.azure_tenant_id, &["AZURE_TENANT_ID"]),
            authority_host: variable("AZURE_AUTHORITY_HOST"),
        };
        if azure.access_key.is_none() && azure.sas_token.is_none() && azure.client_secret.is_none()
        {
            azure.client_secret = secret("AZURE_CLIENT_SECRET");
            azure.access_key = secret("AZURE_STORAGE_KEY").or(secret("AZURE_STORAGE_ACCOUNT_KEY"));
            azure.sas_token = secret("AZURE_STORAGE_SAS_TOKEN");
        }
        let key_files = ["GOOGLE_APPLICATION_CREDENTIALS"];
        CloudOptions {
            s3,
            gcs: GcsOptions {
                endpoint: self.gcs_endpoint.clone(),
                service_account_file: either(&self.gcs_service_account, &key_files),
            },
            azure,
            hdfs: HdfsOptions {
                default_fs: self.default_fs.clone(),
                configuration: self.hadoop_conf.clone(),
            },
            allow_http: self.allow_http || variable("AWS_ALLOW_HTTP").as_deref() == Some("true"),
            instance_role: self.instance_role,
            cache: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clouds_variables_count_but_never_mix_with_a_key_of_grebes() {
        let every_variable = |name: &str| Some(name.to_owned());
        let standard = StorageArgs::default().options_in(every_variable);
        assert_eq!(standard.s3.access_key_id.unwrap(), "AWS_ACCESS_KEY_ID");
        assert!(standard.s3.session_token.is_some() && standard.azure.access_key.is_some());
        assert!(!standard.instance_role);

        let flags = StorageArgs {
            s3_access_key_id: Some("mine".to_owned()),
            azure_sas_token: Some("mine".to_owned().into()),
            ..StorageArgs::default()
        };
        let own = flags.options_in(every_variable);
        assert_eq!(own.s3.access_key_id.unwrap(), "mine");
        assert_eq!(own.s3.region.unwrap(), "AWS_REGION");
        assert!(own.s3.session_token.is_none() && own.azure.access_key.is_none());
    }
}
