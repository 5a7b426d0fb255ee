//! The place in the binlog before which a cache has confirmed both deletes of every change.
//!
//! Every replay starts from a frontier. Frontiers are ordered by the log itself, so no clock can
//! shorten a replay.

use std::sync::Arc;

use super::gtid::GtidSet;
use super::position::Position;
use crate::base::time::Time;

#[derive(Clone, Debug)]
pub enum Frontier {
    /// `as_of` is when the source stood at the position, or zero if that is not known.
    At { position: Arc<Position>, as_of: Time },
    /// Before the changes that were committed from this time on, by the source's clock. It stands in
    /// where no position was noted: in a checkpoint of version 1, and for an edit from before this process.
    Since(Time),
    /// Before a position and before a time, of which nothing tells the order.
    Both(Arc<Position>, Time),
    /// No place is known to be early enough. A replay from here purges every rule.
    Unknown,
}

impl Frontier {
    /// For a position of which nobody knows when the source stood there.
    pub fn at(position: Position) -> Self {
        Self::At { position: position.into(), as_of: Time(0) }
    }

    /// A frontier from which a replay covers all that a replay from either of the two would.
    pub fn earlier(&self, other: &Self) -> Self {
        let (Some((our_place, our_time)), Some((their_place, their_time))) =
            (self.parts(), other.parts())
        else {
            return Self::Unknown;
        };
        let place = match our_place.zip(their_place) {
            Some((ours, theirs)) => earlier_place(ours, theirs),
            None => our_place.or(their_place).map(|(position, as_of)| (position.clone(), as_of)),
        };
        match (place, our_time.into_iter().chain(their_time).min()) {
            (None, _) if our_place.is_some() => Self::Unknown,
            (None, time) => time.map_or(Self::Unknown, Self::Since),
            (Some((position, as_of)), None) => Self::At { position, as_of },
            // The two are on different clocks, so `as_of` cannot order them.
            (Some((position, _)), Some(time)) => Self::Both(position, time),
        }
    }

    /// The position and the time that it is before. `None` if it is unknown.
    fn parts(&self) -> Option<Parts<'_>> {
        match self {
            Self::At { position, as_of } => Some((Some((position, *as_of)), None)),
            Self::Since(time) => Some((None, Some(*time))),
            Self::Both(position, time) => Some((Some((position, Time(0))), Some(*time))),
            Self::Unknown => None,
        }
    }

    pub fn lower_to(&mut self, other: &Self) {
        *self = self.earlier(other);
    }

    /// When the source stood here by our clock, if that is known.
    pub fn time(&self) -> Option<Time> {
        match self {
            Self::At { as_of, .. } => (*as_of != Time(0)).then_some(*as_of),
            Self::Since(_) | Self::Both(..) | Self::Unknown => None,
        }
    }

    /// Roughly the memory that this keeps alive.
    pub fn bytes(&self) -> usize {
        let Self::At { position, .. } = self else { return 0 };
        size_of::<Position>() + position.gtids.as_ref().map_or(0, GtidSet::bytes)
    }
}

/// A position, and when the source stood there.
type Place<P> = (P, Time);
type Parts<'a> = (Option<Place<&'a Arc<Position>>>, Option<Time>);

/// `None` if nothing tells their order.
fn earlier_place(
    ours: Place<&Arc<Position>>,
    theirs: Place<&Arc<Position>>,
) -> Option<Place<Arc<Position>>> {
    let owned = |(position, as_of): Place<&Arc<Position>>| (position.clone(), as_of);
    if !ours.0.is_only_gtids() && !theirs.0.is_only_gtids() {
        return [(ours, theirs), (theirs, ours)]
            .into_iter()
            .find(|(a, b)| a.0.is_at_or_before(b.0))
            .map(|it| owned(it.0));
    }
    // What a replica shares with the other position also leaves out its own writes.
    let (replica, other) = if ours.0.is_only_gtids() { (ours.0, theirs) } else { (theirs.0, ours) };
    let (own, others) = replica.gtids.as_ref().zip(other.0.gtids.as_ref())?;
    let shared = || Position { gtids: Some(own.up_to(others)), ..Position::clone(replica) };
    Some(if own.contains(others) { owned(other) } else { (shared().into(), Time(0)) })
}

/// Time that passes at the same position is no reason to save the checkpoint again.
impl PartialEq for Frontier {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::At { position: ours, .. }, Self::At { position: theirs, .. }) => ours == theirs,
            (Self::Since(ours), Self::Since(theirs)) => ours == theirs,
            (Self::Both(ours, our_time), Self::Both(theirs, their_time)) => {
                (ours, our_time) == (theirs, their_time)
            }
            (Self::Unknown, Self::Unknown) => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::position::{FilePosition, History};

    const SOURCE: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn position(history: u32, file: u32, offset: u64) -> Position {
        Position {
            history: History { id: 100 - history, number: history },
            server: "source".into(),
            at: FilePosition::new(&format!("log.{file}"), offset),
            file_created: 1,
            gtids: None,
        }
    }

    fn with_gtids(server: &str, gtids: &str) -> Frontier {
        let gtids = Some(gtids.replace('S', SOURCE).parse().unwrap());
        Frontier::at(Position { server: server.into(), gtids, ..position(0, 1, 4) })
    }

    #[test]
    fn a_replicas_gtids_are_cut_down_to_those_of_the_other_frontier() {
        let errant = "S:1-5:9,00000000-0000-0000-0000-000000000001:1";
        for (replica, source, earlier) in [
            (errant, "S:1-8", with_gtids("", "S:1-5")),
            ("0-1-5,7-2-1", "0-3-8", with_gtids("", "0-1-5")),
            ("0-1-9", "0-1-8", with_gtids("source", "0-1-8")),
            ("0-1-9,1-1-1", "0-1-8,1-1-2", with_gtids("", "0-1-8,1-1-1")),
        ] {
            let (replica, source) = (with_gtids("", replica), with_gtids("source", source));
            assert_eq!(
                [replica.earlier(&source), source.earlier(&replica)],
                [earlier.clone(), earlier]
            );
        }
    }

    #[test]
    fn what_cannot_be_ordered_is_unknown() {
        let ours = position(1, 1, 4);
        let unrelated = Position { history: History { id: 7, ..ours.history }, ..ours.clone() };
        let others = [Frontier::at(unrelated), with_gtids("", "S:1")];
        for other in others {
            assert_eq!(Frontier::at(ours.clone()).earlier(&other), Frontier::Unknown);
        }
    }

    #[test]
    fn a_position_is_kept_beside_a_time_whatever_the_clocks_say() {
        let at = Frontier::At { position: position(0, 1, 4).into(), as_of: Time(7) };
        for time in [Time(5), Time(9)] {
            let (since, both) =
                (Frontier::Since(time), Frontier::Both(position(0, 1, 4).into(), time));
            assert_eq!([at.earlier(&since), since.earlier(&at)], [both.clone(), both]);
        }

        let both = Frontier::at(position(0, 1, 9)).earlier(&Frontier::Since(Time(5)));
        assert_eq!(both, Frontier::Both(position(0, 1, 9).into(), Time(5)));
        assert_eq!(Frontier::at(position(0, 2, 4)).earlier(&both), both);
        assert_eq!(both.earlier(&at), Frontier::Both(position(0, 1, 4).into(), Time(5)));
    }

    #[test]
    fn a_position_with_no_file_yet_is_ordered_by_its_gtids() {
        let Frontier::At { position, .. } = with_gtids("source", "S:1-5") else { panic!() };
        let resumed =
            Frontier::at(Position { at: FilePosition::new("", 0), ..Position::clone(&position) });
        let (before, after) = (with_gtids("source", "S:1-4"), with_gtids("source", "S:1-6"));
        assert_eq!([resumed.earlier(&before), after.earlier(&resumed)], [before, resumed]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_earliest_is_by_history_file_and_offset_whatever_the_clocks_say(
            places in prop::collection::vec(((0..3_u32, 8..12_u32, 4..7_u64), any::<u64>()), 1..6)
        ) {
            let at = |&((history, file, offset), time)| {
                Frontier::At { position: position(history, file, offset).into(), as_of: Time(time) }
            };
            let earliest = places.iter().map(at).reduce(|a, b| a.earlier(&b));
            prop_assert_eq!(earliest, places.iter().min().map(at));
        }
    }
}
