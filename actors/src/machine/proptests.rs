//! Property tests that drive whole trees of machines through random actions, without a runtime, and check the
//! invariants at every step.

mod actions;
mod logs;
mod world;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use self::actions::action;
use self::world::World;
use super::Machine;

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_happens_the_promises_hold(stays_open: bool, has_guards: bool, actions in prop::collection::vec(action(), 0..300)) {
        let mut world = World::new(stays_open, has_guards);
        for action in actions {
            world.perform(action);
        }
        world.finish();
        for node in &world.nodes {
            logs::check(&world, node);
        }
    }

    #[test]
    fn a_snapshot_with_any_byte_changed_is_not_used(place: prop::sample::Index, flip in 1..=u8::MAX) {
        let mut world = World::new(false, true);
        world.finish();
        let node = &world.nodes[0];
        let mut bytes = node.machine.snapshot().unwrap();
        prop_assert!(Machine::from_snapshot(&node.spec, &bytes).is_some());
        *place.get_mut(&mut bytes) ^= flip;
        prop_assert!(Machine::from_snapshot(&node.spec, &bytes).is_none());
    }
}
