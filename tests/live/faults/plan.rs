//! Which faults a seed gives, when each begins and how long it lasts.

use std::time::Duration;

use fastrand::Rng;

const PER_ROUND: usize = 30;

/// Faults of one target follow each other. Those of different targets overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Leader,
    Standby,
    Primary,
    Replica,
    Redis,
    Sentinel,
    Cluster,
    Broker,
    Network,
    Rules,
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Killed,
    Paused,
    CutOff,
    Terminated,
    /// Started again with a clock that is up to an hour off.
    Skewed,
    CheckpointLocked,
    CheckpointRefused,
    Lagging,
    MemoryAlarm,
    Silenced,
    /// The replica is promoted, and the old primary stays up.
    SwitchedOver,
    /// The primary dies, and the replica has all of its writes.
    FailedOver,
    /// The primary or master dies, and the replica lacks its last writes.
    LostWrites,
    /// Put back to the start of the round before.
    Restored,
    Edited,
    Indexed,
    ColumnsMoved,
}

pub type Kind = (Target, Harm);

pub struct Fault {
    pub kind: Kind,
    /// From the start of its round.
    pub begins: Duration,
    pub lasts: Duration,
}

/// Each may be answered by a purge or a long replay, which would hide a delete that another fault
/// has lost. So every second round has none of them.
const SWEEPING: [Kind; 6] = [
    (Target::Primary, Harm::SwitchedOver),
    (Target::Primary, Harm::FailedOver),
    (Target::Primary, Harm::LostWrites),
    (Target::Redis, Harm::Restored),
    (Target::Table, Harm::ColumnsMoved),
    (Target::Rules, Harm::Edited),
];

/// Every other kind. Lag comes more often, since it is what makes old fills.
fn deck() -> Vec<Kind> {
    use Harm::*;
    use Target::*;
    let processes = [Leader, Standby, Primary, Replica, Redis, Broker].into_iter();
    let common = processes.flat_map(|target| [Killed, Paused, CutOff].map(|harm| (target, harm)));
    let special = [
        (Leader, Terminated),
        (Leader, Skewed),
        (Standby, Skewed),
        (Primary, CheckpointLocked),
        (Primary, CheckpointRefused),
        (Sentinel, LostWrites),
        (Cluster, LostWrites),
        (Broker, MemoryAlarm),
        (Network, Silenced),
        (Table, Indexed),
    ];
    common.chain(special).chain([(Replica, Lagging); 3]).collect()
}

/// How many faults it takes to have each kind that no drill has.
pub fn shortest() -> usize {
    deck().len()
}

/// They have at least that many faults.
pub fn rounds(seed: u64, faults: usize) -> Vec<Vec<Fault>> {
    let (mut random, mut kinds) = (Rng::with_seed(seed), Vec::new());
    while kinds.len() < faults {
        let mut deck = deck();
        // One fault of the broker takes as long as all the others of a round, so later decks have one.
        if !kinds.is_empty() {
            let of_broker = Vec::from_iter(deck.extract_if(.., |kind| kind.0 == Target::Broker));
            deck.extend(random.choice(of_broker));
        }
        random.shuffle(&mut deck);
        kinds.extend(deck);
    }
    kinds.truncate(faults);
    let count = (faults / PER_ROUND).max(1);
    let rounds = kinds.chunks(faults.div_ceil(count).max(1)).enumerate().map(|(index, kinds)| {
        let sweeping = random.choose_multiple(SWEEPING, index % 2 * 2);
        let fault = |&kind| Fault {
            kind,
            begins: Duration::from_millis(random.u64(500..9000)),
            // On both sides of the delay, the lease and the daemon's timeouts.
            lasts: Duration::from_millis(random.u64(300..5000)),
        };
        let mut round: Vec<_> = kinds.iter().chain(&sweeping).map(fault).collect();
        round.sort_by_key(|fault| fault.begins);
        round
    });
    rounds.collect()
}
