//! From text to a `Deployment`: parses, layers the environment on top, and validates.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use config::{ConfigError, Environment, FileFormat};
use toml_parser::lexer::TokenKind;

use super::access;
use super::file::{File, RabbitmqSection, StoreSection};
use super::sources::{self, Source};
use super::{Config, Deployment, Error, Places, Secrets, Store, rule_targets, secrets};
use crate::base::mistake::Mistake;
use crate::broker::BrokerSettings;
use crate::net::url::Scheme;
use crate::rules::Rules;
use crate::state::{StateSettings, with_source};

const MAX_FILE_SIZE: ByteSize = ByteSize::mib(8);
/// Each takes some hundred bytes while the file is read. A rule has about thirty.
const MAX_TOKENS: usize = 500_000;
const MAX_NAME_LENGTH: usize = 256;
const MIN_MEMORY: ByteSize = ByteSize::kib(64);
const AMQP: Scheme = Scheme {
    name: "amqp",
    secure_name: Some("amqps"),
    ports: [5672, 5671],
    example: "amqp://binsweep@rabbitmq:5672/%2f",
};

pub fn read(path: &Path) -> Result<String, Error> {
    let error = |problem: String, fix: &str| Error {
        place: path.display().to_string(),
        setting: String::new(),
        problem,
        fix: fix.to_owned(),
    };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE.0 + 1).read_to_end(&mut bytes))
        .map_err(|cause| {
            error(
                format!("cannot read the file: {cause}"),
                "create it, or name another with --config",
            )
        })?;
    if bytes.len() as u64 > MAX_FILE_SIZE.0 {
        return Err(error(
            format!("the file is over {MAX_FILE_SIZE}"),
            "cover similar tables with one rule and a glob",
        ));
    }
    String::from_utf8(bytes)
        .map_err(|cause| error(format!("the file is not UTF-8: {cause}"), "save it as UTF-8"))
}

pub fn parse(
    path: &Path,
    text: &str,
    environment: impl Iterator<Item = (String, String)>,
    secrets: Secrets,
) -> Result<Deployment, Error> {
    let environment: BTreeMap<_, _> =
        environment.filter(|(name, _)| name.to_uppercase().starts_with("BINSWEEP__")).collect();
    let places = Places { path, text, environment: &environment };

    let mut tokens =
        toml_parser::Source::new(text).lex().filter(|it| it.kind() != TokenKind::Whitespace);
    if let Some(token) = tokens.nth(MAX_TOKENS) {
        return Err(Error {
            place: places.at(token.span().start()),
            setting: String::new(),
            problem: format!("the file has over {MAX_TOKENS} names, values, signs and line ends"),
            fix: "cover similar tables with one rule and a glob".into(),
        });
    }
    // The parser's own display quotes the line, which may hold a password.
    let table = toml::de::DeTable::parse(text).map_err(|error| Error {
        place: places.at(error.span().map_or(0, |span| span.start)),
        setting: String::new(),
        problem: format!("this is not valid TOML: {}", error.message()),
        fix: "correct that line; look for missing or curly quotes, a backslash outside 'single' quotes, and characters that came with a paste, such as a non-breaking space".into(),
    });
    require_plain_names(table?.into_inner(), &places)?;
    deserialize(text, &environment)
        .and_then(|file| validate(file, path, crc32fast::hash(text.as_bytes()), secrets))
        .map_err(|mistake| {
            let Mistake { setting, problem, fix } = mistake;
            Error { place: places.of(&setting), setting, problem, fix }
        })
}

/// The library that layers the settings reads each outermost name as a path, and would build
/// whatever `"rule[400000000]"` or a long row of dots describes.
fn require_plain_names(file: toml::de::DeTable<'_>, places: &Places<'_>) -> Result<(), Error> {
    let is_odd = |name: &str| name.len() > MAX_NAME_LENGTH || name.contains(['.', '[']);
    let in_file = file.keys().find(|name| is_odd(name.get_ref()));
    let in_file = in_file.map(|name| (places.at(name.span().start), &**name.get_ref()));
    let variable = places.environment.keys().find(|name| is_odd(name));
    let Some((place, name)) = in_file.or(variable.map(|name| ("the environment".into(), &**name)))
    else {
        return Ok(());
    };
    Err(Error {
        place,
        setting: format!("{name:.60}"),
        problem: "there is no such setting".into(),
        fix: "write the name with no quotes and no brackets, or with __ for each dot in a variable"
            .into(),
    })
}

fn deserialize(text: &str, environment: &BTreeMap<String, String>) -> Result<File, Mistake> {
    let is_rule =
        |name: &&String| matches!(name.to_uppercase().split("__").nth(1), Some("RULE" | "BLOOM"));
    if let Some(name) = environment.keys().find(is_rule) {
        let problem = "rules cannot come from the environment";
        return Err(Mistake::new(
            "rule",
            problem,
            format!("unset {name}, and write it in the file"),
        ));
    }
    let variables = Environment::with_prefix("BINSWEEP")
        .separator("__")
        .source(Some(environment.clone().into_iter().collect()));
    let layered = config::Config::builder()
        .add_source(config::File::from_str(text, FileFormat::Toml))
        .add_source(variables)
        .build()
        .map_err(|error| explain(String::new(), error))?;
    serde_path_to_error::deserialize(layered).map_err(|error| {
        let setting = error.path().to_string().trim_matches('.').to_owned();
        explain(setting, error.into_inner())
    })
}

/// Rewords a deserializer's error, without the value that it quotes. Serde gives its errors no kind,
/// so this is the one place that reads their text.
fn explain(setting: String, error: ConfigError) -> Mistake {
    let message = match error {
        ConfigError::At { error, .. } => return explain(setting, *error),
        ConfigError::Type { expected, .. } => format!("invalid type, expected {expected}"),
        ConfigError::NotFound(name) => {
            // The library writes the name straight after an index, as in `rule[0]table`.
            let name = name.rsplit(['.', ']']).next().unwrap_or_default();
            let setting = format!("{setting}.{name}").trim_matches('.').to_owned();
            return Mistake::new(setting, "it is missing", format!("add `{name}`"));
        }
        other => other.to_string(),
    };
    let (problem, expected) = message.rsplit_once("expected ").unwrap_or((&message, ""));
    if let Some(name) =
        problem.strip_prefix("unknown field `").and_then(|rest| rest.split('`').next())
    {
        let setting = if setting.ends_with(name) { setting } else { format!("{setting}.{name}") };
        let fix = format!("remove it, or correct it to {expected}");
        return Mistake::new(setting.trim_matches('.'), "there is no such setting", fix);
    }
    let expected = match expected {
        _ if setting.ends_with(".listen") => "an IP address and a port, such as \"127.0.0.1:9311\"",
        _ if setting.ends_with(".memory") => "a size such as \"256MiB\"",
        "" => return Mistake::new(setting, message, "correct the value"),
        "a duration" => "a duration with its unit, such as \"500ms\", \"1s\" or \"5m\"",
        "a sequence" => "a list: [\"a\", \"b\"] for values, [[double brackets]] for sections",
        "a map" => "a section with a name, such as [cache.main]",
        other => other,
    };
    Mistake::new(setting, "the value is not of the right kind", format!("write {expected}"))
}

fn validate(
    mut file: File,
    path: &Path,
    checksum: u32,
    secrets: Secrets,
) -> Result<Deployment, Mistake> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let readable =
        if secrets == Secrets::Required { secrets::require(&file, folder) } else { Ok(()) };
    let (shared, named) = (file.source.take(), std::mem::take(&mut file.sources));
    let sources = sources::sources(shared.as_ref(), &named, file.group.as_deref(), folder)?;
    if file.cache.is_empty() {
        return Err(Mistake::new(
            "cache",
            "there is no cache",
            "add a [cache.main] section with a `url`",
        ));
    }
    let caches = (std::mem::take(&mut file.cache).into_iter())
        .map(|(name, section)| super::cache::caches(name, section, folder))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let own_server = sources[0].name.is_none().then(|| &sources[0].settings.endpoint);
    let state = super::state::state(&file.state, own_server, &file.store, folder)?;
    if file.audit.is_some_and(|audit| audit.rate == 0) {
        let fix = "write 1 or more, or remove the [audit] section";
        return Err(Mistake::new("audit.rate", "nothing would be audited", fix));
    }
    let rules = super::rules::by_source(&file, &sources, &rule_targets(&caches))?;
    let rabbitmq = file.rabbitmq.map(|section| rabbitmq(section, &state, folder)).transpose();
    let rabbitmq = rabbitmq.map_err(|mistake| mistake.within("rabbitmq"))?;
    let store = store(file.store, folder).map_err(|mistake| mistake.within("store"))?;
    let memory = memory(file.limits.memory).map_err(|mistake| mistake.within("limits"))?;
    let followed = sources.iter().filter(|it| file.group.is_none() || it.group == file.group);
    let share = (memory / followed.count() as u64).max(MIN_MEMORY.0);

    let config = |(source, rules): (Source<'_>, Rules)| {
        let inherits = source.inherits.map(|section| {
            super::state::inherited(section, &source.settings.endpoint, &state, folder)
                .map_err(|mistake| mistake.within(&format!("{}.inherits", source.place)))
        });
        let name = source.name.as_deref();
        Ok(Arc::new(Config {
            state: state.of_source(name),
            shared_state: state.clone(),
            inherits: inherits.transpose()?,
            is_new: source.is_new,
            rabbitmq: rabbitmq
                .as_ref()
                .map(|it| BrokerSettings { queue: with_source(&it.queue, name), ..it.clone() }),
            name: source.name,
            group: source.group,
            source: source.settings,
            second_delete: file.second_delete,
            caches: caches.clone(),
            audit: file.audit,
            memory: share.try_into().unwrap_or(usize::MAX),
            rules,
        }))
    };
    let deployment = Deployment {
        sources: sources.into_iter().zip(rules).map(config).collect::<Result<_, Mistake>>()?,
        path: path.into(),
        checksum,
        group: file.group,
        state,
        store,
        http: file.http,
        log: file.log,
    };
    readable.map(|()| deployment)
}

fn rabbitmq(
    section: RabbitmqSection,
    state: &StateSettings,
    folder: &Path,
) -> Result<BrokerSettings, Mistake> {
    let endpoint =
        section.access().apply_to(access::endpoint("url", &section.url, AMQP)?, folder)?;
    let mut queue = section.queue.unwrap_or_else(|| "binsweep".into());
    if !(1..=128).contains(&queue.len()) || queue.starts_with("amq.") {
        let fix = "write 1 to 128 bytes that do not start with \"amq.\"";
        return Err(Mistake::new("queue", "RabbitMQ would refuse this name", fix));
    }
    queue.extend(state.table.iter().flat_map(|table| [".", &table.name]));
    Ok(BrokerSettings { endpoint, queue })
}

fn store(section: StoreSection, folder: &Path) -> Result<Store, Mistake> {
    let password =
        access::password(section.password.as_ref(), section.password_file.as_deref(), folder)?;
    if section.username.is_some() != password.is_some() {
        let fix = "set `username` and one of `password` and `password_file`, or none of them";
        return Err(Mistake::new("username", "only half of a login is set", fix));
    }
    if section.username.as_ref().is_some_and(|name| name.contains(' ')) {
        return Err(Mistake::new(
            "username",
            "a space would end it on the wire",
            "choose one without spaces",
        ));
    }
    Ok(Store {
        listen: section.listen,
        memory: memory(section.memory)?,
        login: section.username.zip(password),
    })
}

fn memory(size: ByteSize) -> Result<u64, Mistake> {
    if size < MIN_MEMORY {
        let fix = format!("write {MIN_MEMORY} or more, with its unit, such as \"256MiB\"");
        return Err(Mistake::new("memory", format!("{size} is too little"), fix));
    }
    Ok(size.0)
}
