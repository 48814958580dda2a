use std::fs;
use std::time::Duration;

use broodline::BoxError;

/// The most that has been resident so far.
pub(crate) fn peak_mib() -> Result<f64, BoxError> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

pub(crate) fn bytes_written() -> Result<u64, BoxError> {
    let counts = fs::read_to_string("/proc/self/io")?;
    Ok(counts.lines().find_map(|line| line.strip_prefix("wchar: ")).ok_or("no wchar")?.parse()?)
}

/// Of all threads, living or not. Linux counts it in hundredths of a second.
pub(crate) fn cpu_seconds() -> Result<f64, BoxError> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

pub(crate) fn percentile_ms(spans: &[Duration], percent: usize) -> f64 {
    let mut spans = spans.to_vec();
    spans.sort();
    spans[(spans.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3
}
