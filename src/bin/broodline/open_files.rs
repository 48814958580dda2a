//! Each call in flight is a connection, and the usual limit on open files is about a thousand.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::ui::terminal;

/// For the store, the terminal and the tools that are at work.
const SPARE: u64 = 256;
/// A connection, and another that lies idle or a file that a tool has open.
const FILES_A_SLOT: u64 = 2;

/// Raises the limit as far as these lanes and so many clients need, and no further, since commands inherit it. Where the system
/// allows too few, the lanes are narrowed to fit.
pub(crate) fn fit(lanes: &mut [(String, usize)], clients: usize) {
    let slots = lanes.iter().fold(0u64, |sum, (_, width)| sum.saturating_add(*width as u64));
    let (wanted, limit) = (
        slots.saturating_mul(FILES_A_SLOT).saturating_add(SPARE).saturating_add(clients as u64),
        getrlimit(Resource::Nofile),
    );
    let Some(current) = limit.current.filter(|current| *current < wanted) else { return };
    let raised = wanted.min(limit.maximum.unwrap_or(u64::MAX));
    let is_raised = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit }).is_ok();
    let files = if is_raised { raised } else { current };
    let room = (files.saturating_sub(SPARE) / FILES_A_SLOT).max(files / 8);
    if room < slots {
        let share = room as f64 / slots as f64;
        lanes.iter_mut().for_each(|(_, width)| *width = ((*width as f64 * share) as usize).max(1));
        terminal::note(&format!(
            "warning: `ulimit -n` allows {files} open files, so the lanes are narrowed to {room} slots in all"
        ));
    }
}
