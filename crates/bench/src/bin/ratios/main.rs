//! Prints what a call costs beside the peers, as ratios taken in one run.

mod annotated;
mod calls;
mod caps;
mod layer;
mod peers;
mod scale;
mod server;
mod table;
mod timing;

use clap::Parser;

/// Times tower-sentinel beside its peers. Run it on a quiet machine.
#[derive(Parser)]
struct Options {
    /// Time our own features on growing inputs instead.
    #[arg(long)]
    scale: bool,
    /// Run only these parts.
    parts: Vec<String>,
}

type Parts = &'static [(&'static str, fn())];

const RATIOS: Parts = &[
    ("admit", calls::one_rule),
    ("refuse", calls::refusal),
    ("stack", calls::stack),
    ("keys", calls::keyed),
    ("many-keys", calls::many_keys),
    ("memory", calls::keyed_memory),
    ("layer", layer::admit),
    ("layer-refuse", layer::refusal),
    ("macro", annotated::overhead),
    ("server", server::throughput),
];

const SCALE: Parts = &[
    ("resources", scale::resources),
    ("rules", scale::rules),
    ("extensions", scale::extensions),
    ("endpoints", scale::endpoints),
    ("keys", scale::keyed),
    ("macro", annotated::options),
    ("layer", layer::features),
    ("memory", scale::resource_memory),
    ("caps", caps::memory),
];

fn main() {
    let options = Options::parse();
    let parts = if options.scale { SCALE } else { RATIOS };
    let names: Vec<_> = parts.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = options.parts.iter().find(|part| !names.contains(&part.as_str())) {
        eprintln!("there is no part {unknown:?}; the parts are {}", names.join(", "));
        std::process::exit(2);
    }
    if options.scale {
        scale::header();
    } else {
        peers::start_sentinel_core(&[calls::RESOURCE, layer::ROUTE]);
        table::header();
    }
    let wanted = |name: &str| options.parts.is_empty() || options.parts.iter().any(|part| part == name);
    parts.iter().filter(|(name, _)| wanted(name)).for_each(|(_, run)| run());
}
