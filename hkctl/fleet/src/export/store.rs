//! Where a forwarder puts whole files: a folder, or a bucket of an S3 store.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hk_event::rfc3339;
use hk_evidence::files::make_private_folder;
use ring::{digest, hmac};
use ureq::http::Uri;

use super::http::body_of;
use crate::net::{self, Tls};

/// The limit for one upload, which may have a hundred megabytes.
const TIMEOUT: Duration = Duration::from_secs(600);

/// An empty file that tells a forwarder's table from an exported one. Query engines pass over it.
const MARK: &str = "_forwarded";

/// A place for whole files.
pub enum Store {
    Folder(PathBuf),
    Bucket(Box<Bucket>),
}

/// A prefix in an S3 bucket. Its keys come from the environment, never from a cloud's metadata
/// service.
pub struct Bucket {
    /// `s3://BUCKET/PREFIX`
    name: String,
    /// The URL of the prefix, with no slash at its end.
    url: String,
    region: String,
    access_key: String,
    secret_key: String,
    token: Option<String>,
    agent: ureq::Agent,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Store {
    /// `place` is a folder or `s3://BUCKET/PREFIX`.
    pub fn open(
        place: &str,
        endpoint: Option<&str>,
        region: Option<&str>,
        tls: &Tls,
    ) -> Result<Self> {
        match place.split_once("://") {
            None => {
                let cannot = || format!("cannot make {place}");
                let root = Path::new(place);
                make_private_folder(root)?;
                if !Self::is_in(root) {
                    let mut names = fs::read_dir(root)?.flatten().map(|entry| entry.file_name());
                    ensure!(
                        !names.any(|name| name.as_encoded_bytes().starts_with(b"host=")),
                        "{place} holds an export, whose records would come twice: use another folder"
                    );
                    File::create(root.join(MARK)).with_context(cannot)?;
                }
                Ok(Self::Folder(root.canonicalize().with_context(cannot)?))
            }
            Some((scheme, rest)) => {
                ensure!(
                    ["s3", "s3a"].contains(&&*scheme.to_lowercase()),
                    "give a folder or s3://BUCKET/PREFIX"
                );
                Ok(Self::Bucket(Box::new(Bucket::open(rest, endpoint, region, tls)?)))
            }
        }
    }

    /// Whether a forwarder keeps a table in this folder.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MARK).exists()
    }

    /// A name for the place that does not depend on how it was spelled.
    pub fn identity(&self) -> String {
        match self {
            Self::Folder(path) => path.display().to_string(),
            Self::Bucket(bucket) => bucket.url.clone(),
        }
    }

    /// A name for people.
    pub fn shown(&self) -> String {
        match self {
            Self::Folder(_) => self.identity(),
            Self::Bucket(bucket) => bucket.name.clone(),
        }
    }

    /// Replaces any file of that name. Readers see the old one or all of the new one.
    pub fn put(&self, folder: &str, name: &str, mut content: &File) -> Result<()> {
        content.rewind()?;
        match self {
            Self::Bucket(bucket) => bucket.put(&format!("{folder}/{name}"), content),
            Self::Folder(root) => {
                let folder = root.join(folder);
                make_private_folder(&folder)?;
                // Query engines pass over this name, and the next try takes it over after a kill.
                let draft = folder.join(format!(".{name}.part"));
                let mut file = File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(&draft)?;
                io::copy(&mut content, &mut file)?;
                file.sync_data()?;
                fs::rename(&draft, folder.join(name))?;
                Ok(File::open(folder)?.sync_all()?)
            }
        }
    }
}

/// Encodes a path as AWS's signature requires.
fn percent_encoded(path: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).into(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(encode).collect()
}

impl Bucket {
    fn open(place: &str, endpoint: Option<&str>, region: Option<&str>, tls: &Tls) -> Result<Self> {
        let place = place.trim_end_matches('/');
        let (bucket, prefix) = place.split_at(place.find('/').unwrap_or(place.len()));
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        ensure!(
            !bucket.is_empty() && bucket.bytes().all(is_allowed),
            "{bucket:?} is no bucket's name"
        );
        let either = |given: Option<&str>, names: [&str; 2]| {
            given.map(String::from).or_else(|| names.into_iter().find_map(variable))
        };
        let region =
            either(region, ["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1".into());
        let base = match either(endpoint, ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) {
            Some(endpoint) => format!("{}/{bucket}", net::origin(&net::url(&endpoint)?)),
            // Amazon's certificate does not cover a name with a dot.
            None if bucket.contains('.') => format!("https://s3.{region}.amazonaws.com/{bucket}"),
            None => format!("https://{bucket}.s3.{region}.amazonaws.com"),
        };
        let key = |name| {
            variable(name).with_context(|| format!("s3://{place} needs {name} in the environment"))
        };
        Ok(Self {
            name: format!("s3://{place}"),
            access_key: key("AWS_ACCESS_KEY_ID")?,
            secret_key: key("AWS_SECRET_ACCESS_KEY")?,
            token: variable("AWS_SESSION_TOKEN"),
            agent: tls.agent(&net::url(&base)?, TIMEOUT)?,
            url: base + &percent_encoded(prefix),
            region,
        })
    }

    fn put(&self, key: &str, mut content: &File) -> Result<()> {
        let (mut hasher, mut chunk) = (digest::Context::new(&digest::SHA256), vec![0; 64 * 1024]);
        while let len @ 1.. = content.read(&mut chunk)? {
            hasher.update(&chunk[..len]);
        }
        content.rewind()?;
        let url = net::url(&format!("{}/{}", self.url, percent_encoded(key)))?;
        let mut request = self.agent.put(&url);
        for (name, value) in self.sign(&url, &hex::encode(hasher.finish())) {
            request = request.header(name, value);
        }
        body_of(request.send(content)?).map(drop)
    }

    /// The headers of a `PUT` under AWS's Signature Version 4.
    fn sign(&self, url: &Uri, content_sha256: &str) -> Vec<(&'static str, String)> {
        let time = rfc3339(hk_evidence::time::now())[..19].replace(['-', ':'], "") + "Z";
        let scope = format!("{}/{}/s3/aws4_request", &time[..8], self.region);
        // In the order of their names.
        let mut headers = vec![
            ("host", url.authority().map(ToString::to_string).unwrap_or_default()),
            ("x-amz-content-sha256", content_sha256.into()),
            ("x-amz-date", time.clone()),
        ];
        headers.extend(self.token.clone().map(|token| ("x-amz-security-token", token)));
        let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
        let lines =
            String::from_iter(headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
        let request = format!("PUT\n{}\n\n{lines}\n{names}\n{content_sha256}", url.path());
        let digest = hex::encode(digest::digest(&digest::SHA256, request.as_bytes()));
        let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{digest}");

        let secret = format!("AWS4{}", self.secret_key).into_bytes();
        let signature = scope.split('/').chain([&*statement]).fold(secret, |key, text| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        });
        let (key, signature) = (&self.access_key, hex::encode(signature));
        let proof =
            format!("Credential={key}/{scope}, SignedHeaders={names}, Signature={signature}");
        headers.push(("authorization", format!("AWS4-HMAC-SHA256 {proof}")));
        headers
    }
}
