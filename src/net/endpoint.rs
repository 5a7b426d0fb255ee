//! A server that the daemon connects to, and how it logs in there. Nothing here prints a password.

use std::path::PathBuf;
use std::{fmt, fs, io};

use secrecy::{ExposeSecret, SecretString};

use super::tls::Tls;
use super::transport::{Socket, Transport};
use super::url::{Address, Login};

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: Address,
    /// What follows the first slash of its URL, decoded.
    pub path: String,
    pub username: Option<String>,
    pub password: Option<Password>,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug)]
pub enum Password {
    Given(SecretString),
    /// The file is read at each connection, so that the password can be rotated.
    File(PathBuf),
}

impl Endpoint {
    /// Takes the account, the password and the TLS settings from `other`, wherever it has none.
    #[cfg(feature = "daemon")]
    pub fn with_login_of(self, other: &Self) -> Self {
        Self {
            username: self.username.or_else(|| other.username.clone()),
            password: self.password.or_else(|| other.password.clone()),
            tls: self.tls.or_else(|| other.tls.clone()),
            ..self
        }
    }

    /// Another server with the same login.
    pub fn at(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }

    pub fn read_password(&self) -> io::Result<Option<String>> {
        self.password.as_ref().map(Password::read).transpose()
    }

    pub fn read_login(&self) -> io::Result<Login> {
        let username = self.username.clone().unwrap_or_default();
        Ok(Login { username, password: self.read_password()?.unwrap_or_default() })
    }

    /// Opens a connection that has TLS from its first byte, if it has TLS at all.
    pub async fn connect(&self) -> io::Result<Box<dyn Socket>> {
        let connector = self.tls.as_ref().map(Tls::load).transpose()?;
        connector.map_or(Transport::Tcp, Transport::Tls).open(&self.address).await
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Given(ours), Self::Given(theirs)) => {
                ours.expose_secret() == theirs.expose_secret()
            }
            (Self::File(ours), Self::File(theirs)) => ours == theirs,
            _ => false,
        }
    }
}

impl Password {
    pub fn read(&self) -> io::Result<String> {
        match self {
            Self::Given(text) => Ok(text.expose_secret().to_owned()),
            Self::File(path) => match fs::read_to_string(path) {
                // Editors and `echo` add these, and nobody means them.
                Ok(text) => {
                    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
                }
                Err(error) => {
                    Err(io::Error::other(format!("cannot read {}: {error}", path.display())))
                }
            },
        }
    }
}
