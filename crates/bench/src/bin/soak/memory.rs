//! The resident memory of this process, as Linux reports it.

use std::{fs, io, time::Duration};

use tokio::time::sleep;

use crate::Finding;

const SAMPLES: usize = 20;

/// Memory is flat if its peak in the last quarter of the run is within 2% and 1 MiB of its peak before that.
pub(crate) async fn watch(duration: Duration) -> io::Result<Finding> {
    let mut samples = [0.0; SAMPLES];
    for (index, sample) in (1..).zip(&mut samples) {
        let step = duration / SAMPLES as u32;
        sleep(step).await;
        *sample = resident_mebibytes()?;
        println!("{:>8.1} s {sample:>7.1} MiB", (step * index).as_secs_f64());
    }
    let (earlier, last) = samples.split_at(SAMPLES * 3 / 4);
    let [earlier, last] = [earlier, last].map(|samples| samples.iter().copied().fold(0.0, f64::max));
    Ok(Finding {
        holds: last <= earlier * 1.02 + 1.0,
        text: format!("memory: {last:.1} MiB in the last quarter, {earlier:.1} MiB before it"),
    })
}

fn resident_mebibytes() -> io::Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    kibibytes.map(|size: f64| size / 1024.0).ok_or_else(|| io::Error::other("/proc/self/status has no VmRSS"))
}
