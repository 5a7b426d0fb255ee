//! What can be found in the rules with no server at hand.

use humantime_serde::re::humantime::format_duration;

use super::Finding;
use crate::cache::CacheSettings;
use crate::config::Config;
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::rules::Rules;

pub fn offline(config: &Config) -> Vec<Finding> {
    let disabled = config.rules.disabled().iter().map(|name| {
        let message = "it is disabled, so its keys are not deleted";
        Finding::warning(
            format!("rule {name}"),
            message,
            "remove `enabled = false`, or the whole rule",
        )
    });
    offline_for(config, &config.rules).into_iter().chain(disabled).collect()
}

pub(super) fn offline_for(config: &Config, rules: &Rules) -> Vec<Finding> {
    let context = Context::offline(config.source.time_zone.as_ref(), Dialect::Mysql);
    let mut findings = Vec::new();
    for rule in rules.for_caches() {
        let subject = format!("rule {}", rule.name);
        let before = findings.len();
        findings.extend(rule.disagreements(&context).map(|disagreement| {
            let message = format!("example {}: {}", disagreement.example, disagreement.problem);
            Finding::error(
                &subject,
                message,
                "correct the rule or the example; a column that `row` leaves out is NULL",
            )
        }));
        if findings.len() == before && rule.example_count() > 0 {
            findings.push(Finding::ok(
                &subject,
                format!("its examples hold ({})", rule.example_count()),
            ));
        }
        let caches = rule.caches.iter().map(|&cache| &config.caches[cache]);
        let flaws = rule.flaws(caches.clone().map(|cache| cache.prefix.as_str()));
        findings.extend(flaws.into_iter().map(|it| Finding::error(&subject, it.problem, it.fix)));
        let slowest = caches.max_by_key(|cache| cache.purge_interval);
        findings
            .extend(slowest.filter(|_| rule.has_patterns()).map(|it| wait_for_scan(&subject, it)));
        findings.extend(rules.taken_by(rule).into_iter().map(|[own, kept]| {
            let message = format!("{own} also deletes the counter or tag {kept}, which must stay");
            Finding::error(&subject, message, "name the counter or the tag so that it does not fit")
        }));
        findings.extend(rule.unpurgeable_templates().map(|template| {
            let message = format!("{template} has no literal text, or is a channel that depends on the row, so it is never purged and a TRUNCATE would leave its keys");
            Finding::warning(&subject, message, "start the keys with a fixed word, or give them a TTL")
        }));
    }
    findings
}

/// Whoever has chosen the interval needs no warning of it.
fn wait_for_scan(subject: &str, cache: &CacheSettings) -> Finding {
    let message = format!(
        "a key in its `patterns` can stay stale for {} after a change, which is the `purge_interval` of {}",
        format_duration(cache.purge_interval),
        cache.section()
    );
    match cache.has_default_interval {
        true => Finding::warning(
            subject,
            message,
            "use `bump` or `tags`, or set `purge_interval` to a wait that you accept",
        ),
        false => Finding::ok(subject, message),
    }
}
