//! A client under `clients`, driven through its script in `scripts/clients`.

use std::process::Command;

use super::python::output_of;

pub struct Client {
    language: &'static str,
}

impl Client {
    pub fn install(language: &'static str) -> Self {
        let client = Self { language };
        output_of(&mut client.command(&["install"]));
        client
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let root = env!("CARGO_MANIFEST_DIR");
        let mut command = Command::new(format!("{root}/scripts/clients/{}", self.language));
        command.current_dir(root).args(words);
        command
    }
}
