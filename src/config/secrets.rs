//! Tests that the passwords and certificates which the file names can be read.
//!
//! Each is read when a connection needs it, so a command that connects to nothing needs none. Only the
//! daemon and `check`, which use them all, test them first.

use std::path::{Path, PathBuf};

use super::access::Access;
use super::file::File;
use crate::base::mistake::Mistake;
use crate::net::endpoint::Password;

/// Whether loading a configuration fails for a secret that cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Required,
    OnDemand,
}

pub fn require(file: &File, folder: &Path) -> Result<(), Mistake> {
    let caches = file.cache.iter().map(|(name, section)| (format!("cache.{name}"), section));
    // A daemon that follows one group need not be given the secrets of the others.
    let named =
        file.sources.iter().filter(|(_, it)| file.group.is_none() || it.group == file.group);
    let servers = (file.source.iter().map(|section| ("source".into(), section.access())))
        .chain(named.map(|(name, section)| (format!("sources.{name}"), section.access())))
        .chain([("state".into(), file.state.access())])
        .chain(caches.clone().map(|(place, section)| (place, section.access())))
        .chain(file.rabbitmq.iter().map(|section| ("rabbitmq".into(), section.access())));
    let mut passwords = vec![("store.password_file".into(), file.store.password_file.as_deref())];
    passwords.extend(caches.map(|(place, section)| {
        (format!("{place}.sentinel_password_file"), section.sentinel_password_file.as_deref())
    }));
    for (place, Access { password_file, tls, .. }) in servers {
        passwords.push((format!("{place}.password_file"), password_file));
        for (setting, path) in tls.into_iter().flat_map(|tls| tls.files()) {
            let path: PathBuf = folder.join(path);
            std::fs::File::open(&path).map_err(|error| {
                let problem = format!("cannot read {}: {error}", path.display());
                unreadable(format!("{place}.tls.{setting}"), problem)
            })?;
        }
    }
    for (setting, path) in passwords {
        let password = path.map(|path| Password::File(folder.join(path)).read()).transpose();
        password.map_err(|error| unreadable(setting, error.to_string()))?;
    }
    Ok(())
}

fn unreadable(setting: String, problem: String) -> Mistake {
    let fix = "name a readable file; a relative path starts from the configuration file's folder";
    Mistake::new(setting, problem, fix)
}
