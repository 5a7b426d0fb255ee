//! Makes an endpoint from a `url` and the settings that stand beside it.

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::base::mistake::Mistake;
use crate::net::endpoint::{Endpoint, Password};
use crate::net::tls::Tls;
use crate::net::url::{Address, Scheme, Url, UrlError};

pub const MYSQL: Scheme = Scheme {
    name: "mysql",
    secure_name: None,
    ports: [3306; 2],
    example: "mysql://binsweep@db:3306",
};

/// The settings that stand beside every `url`.
#[derive(Clone, Copy, Default)]
pub struct Access<'a> {
    pub username: Option<&'a str>,
    pub password: Option<&'a SecretString>,
    pub password_file: Option<&'a Path>,
    pub tls: Option<&'a TlsSection>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ca_file = \"ca.pem\" }")]
pub struct TlsSection {
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    server_name: Option<String>,
}

impl TlsSection {
    pub fn trusting(ca_file: PathBuf) -> Self {
        Self { ca_file: Some(ca_file), ..Self::default() }
    }
}

impl Access<'_> {
    /// These settings replace the URL's own. Relative paths start from `folder`.
    pub fn apply_to(self, mut endpoint: Endpoint, folder: &Path) -> Result<Endpoint, Mistake> {
        endpoint.username = self.username.map(Into::into).or(endpoint.username);
        endpoint.password =
            password(self.password, self.password_file, folder)?.or(endpoint.password);
        endpoint.tls = self.tls.map(|tls| tls.resolve(folder)).transpose()?.or(endpoint.tls);
        Ok(endpoint)
    }

    /// Whether `apply_to` would work.
    pub fn validate(self, folder: &Path) -> Result<(), Mistake> {
        password(self.password, self.password_file, folder)?;
        self.tls.map(|tls| tls.resolve(folder)).transpose().map(drop)
    }
}

/// A MySQL server that is named on the command line.
pub fn mysql_endpoint(url: &SecretString) -> Result<Endpoint, Mistake> {
    endpoint("URL", url, MYSQL)
}

/// The one server that `url`, the value of `setting`, names.
pub fn endpoint(setting: &str, url: &SecretString, scheme: Scheme) -> Result<Endpoint, Mistake> {
    let mistake = |error| url_mistake(setting, error, scheme);
    let url = Url::parse(url.expose_secret(), scheme).map_err(mistake)?;
    let [only] = endpoints(&url).try_into().map_err(|_| mistake(UrlError::SeveralServers))?;
    Ok(only)
}

pub fn endpoints(url: &Url) -> Vec<Endpoint> {
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    let endpoint = |address: &Address| Endpoint {
        address: address.clone(),
        path: url.path.clone(),
        username: given(&url.login.username),
        password: given(&url.login.password).map(|text| Password::Given(text.into())),
        tls: url.is_secure.then(Tls::new),
    };
    url.addresses.iter().map(endpoint).collect()
}

pub fn url_mistake(setting: &str, error: UrlError, scheme: Scheme) -> Mistake {
    let problem = match error {
        UrlError::Scheme => format!("the URL does not start with {}://", scheme.name),
        UrlError::NoDatabases => "this kind of cache has no numbered databases".into(),
        other => format!("the URL {other}"),
    };
    Mistake::new(setting, problem, format!("write it like \"{}\"", scheme.example))
}

pub fn password(
    given: Option<&SecretString>,
    file: Option<&Path>,
    folder: &Path,
) -> Result<Option<Password>, Mistake> {
    match (given, file) {
        (Some(_), Some(_)) => {
            Err(Mistake::new("password_file", "`password` is set too", "keep one of the two"))
        }
        (given, None) => Ok(given.cloned().map(Password::Given)),
        (None, Some(file)) => Ok(Some(Password::File(folder.join(file)))),
    }
}

impl TlsSection {
    fn resolve(&self, folder: &Path) -> Result<Tls, Mistake> {
        if self.cert_file.is_some() != self.key_file.is_some() {
            let problem = "a client certificate needs both `cert_file` and `key_file`";
            return Err(Mistake::new("tls", problem, "set both, or neither"));
        }
        let path = |file: &Option<PathBuf>| file.as_ref().map(|file| folder.join(file));
        Ok(Tls {
            ca_file: path(&self.ca_file),
            client_files: path(&self.cert_file).zip(path(&self.key_file)),
            server_name: self.server_name.clone(),
        })
    }

    /// Each file that it names, with that setting.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        [("ca_file", &self.ca_file), ("cert_file", &self.cert_file), ("key_file", &self.key_file)]
            .into_iter()
            .filter_map(|(setting, file)| Some((setting, file.as_deref()?)))
    }
}
