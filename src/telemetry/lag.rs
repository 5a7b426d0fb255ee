//! The histogram of lags. The library's takes one sample at a time, and a commit may have millions
//! of rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{Bucket, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use crate::base::time::Time;

const NAME: &str = "binsweep_invalidation_lag_seconds";
const HELP: &str = "From a row's commit to its confirmed delete";
const LABELS: [&str; 2] = ["cache", "pass"];
/// In seconds.
const BOUNDS: [f64; 20] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 1.25, 1.5, 2.5, 5.0, 10.0, 30.0,
    60.0, 300.0, 900.0, 3600.0,
];

/// Its clones share their counts.
#[derive(Clone)]
pub struct LagHistogram {
    description: Desc,
    /// By cache, and then by pass.
    series: Arc<Mutex<BTreeMap<String, BTreeMap<&'static str, Series>>>>,
}

#[derive(Default)]
struct Series {
    /// The rows up to each bound that are above the one before it, and then those above them all.
    rows: [u64; BOUNDS.len() + 1],
    seconds: f64,
}

impl LagHistogram {
    /// Every series has the `constant` labels beside its own.
    pub fn new(constant: HashMap<String, String>) -> prometheus::Result<Self> {
        let labels = LABELS.map(String::from).into();
        let description = Desc::new(NAME.into(), HELP.into(), labels, constant)?;
        Ok(Self { description, series: Arc::default() })
    }

    pub fn start_at_zero(&self, cache: &str, pass: &'static str) {
        self.observe(cache, pass, [], Time(0));
    }

    /// Takes one sample for each row of `commits`, whose deletes have been confirmed `now`.
    pub fn observe(
        &self,
        cache: &str,
        pass: &'static str,
        commits: impl IntoIterator<Item = (Time, u64)>,
        now: Time,
    ) {
        let mut all = self.series.lock();
        let series = all.entry(cache.into()).or_default().entry(pass).or_default();
        for (committed, rows) in commits {
            let lag = now.since(committed).as_secs_f64();
            series.rows[BOUNDS.partition_point(|&bound| bound < lag)] += rows;
            series.seconds += lag * rows as f64;
        }
    }

    fn labels(&self, values: [&str; 2]) -> Vec<LabelPair> {
        let mut labels = self.description.const_label_pairs.clone();
        for (name, value) in LABELS.into_iter().zip(values) {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value.into());
            labels.push(label);
        }
        labels.sort();
        labels
    }
}

impl Series {
    fn histogram(&self) -> Histogram {
        let (mut histogram, mut so_far) = (Histogram::default(), 0);
        let buckets = BOUNDS.into_iter().zip(self.rows).map(|(bound, rows)| {
            let mut bucket = Bucket::default();
            so_far += rows;
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(so_far);
            bucket
        });
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(self.rows.iter().sum());
        histogram.set_sample_sum(self.seconds);
        histogram
    }
}

impl Collector for LagHistogram {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.description]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (mut family, mut metrics) = (MetricFamily::default(), Vec::new());
        for (cache, passes) in self.series.lock().iter() {
            for (pass, series) in passes {
                let mut metric = Metric::from_label(self.labels([cache, pass]));
                metric.set_histogram(series.histogram());
                metrics.push(metric);
            }
        }
        family.set_name(NAME.into());
        family.set_help(HELP.into());
        family.set_field_type(MetricType::HISTOGRAM);
        family.set_metric(metrics);
        vec![family]
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use prometheus::{HistogramOpts, HistogramVec, TextEncoder};

    use super::*;

    #[test]
    fn it_reads_as_the_librarys_does_after_one_sample_for_each_row() {
        let constant = HashMap::from([("origin".to_owned(), "shop".to_owned())]);
        let options = HistogramOpts::new(NAME, HELP).const_labels(constant.clone());
        let theirs = HistogramVec::new(options.buckets(BOUNDS.into()), &LABELS).unwrap();
        let (ours, mut random) =
            (LagHistogram::new(constant).unwrap(), fastrand::Rng::with_seed(1));
        let now = Time(0) + Duration::from_secs(10_000);
        for _ in 0..2000 {
            // Sums of these are exact, and some of them are bounds.
            let lag = Duration::from_micros(15_625 << random.u32(..20)) * random.u32(..4).min(1);
            let (committed, rows) = (Time(now.0 - lag.as_micros() as u64), random.u64(..50));
            ours.observe("main", "first", [(committed, rows)], now);
            let series = theirs.with_label_values(&["main", "first"]);
            (0..rows).for_each(|_| series.observe(lag.as_secs_f64()));
        }
        let text = |it: &dyn Collector| TextEncoder::new().encode_to_string(&it.collect()).unwrap();
        assert_eq!(text(&ours), text(&theirs));
    }
}
