//! The place that `--rules` names: a file, or a key in a config centre.

use std::{error::Error, sync::Arc};

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tower_sentinel::{
    Sentinel,
    config::{Consul, Etcd, Nacos, RuleFile, RuleSink, Source, adapter::WritableBackend},
};

/// Watches the rules at `place`, and returns where to save edits. A file is not saved to, so it keeps its comments.
pub(crate) async fn watch(sentinel: &Sentinel, place: &str) -> Result<Option<Arc<dyn RuleSink>>, Box<dyn Error>> {
    if !place.contains("://") {
        RuleFile::new(place).watch(sentinel).await?;
        return Ok(None);
    }
    let url = Url::parse(place).map_err(|error| format!("--rules: {error}"))?;
    let port = url.port().ok_or("--rules: give the port too, as in etcd://127.0.0.1:2379/shop")?;
    let address = format!("{}:{port}", url.host_str().unwrap_or_default());
    let key = percent_decode_str(url.path().strip_prefix('/').unwrap_or_default()).decode_utf8()?;
    let sink = match url.scheme() {
        "etcd" => follow(Etcd::new(&address)?.rules(&key), &url, sentinel).await?,
        "consul" => follow(Consul::new(&address)?.rules(&key), &url, sentinel).await?,
        "nacos" => {
            let nacos = Nacos::new(&address)?.namespace(&parameter(&url, "namespace").unwrap_or_default());
            let nacos = parameter(&url, "group").into_iter().fold(nacos, Nacos::group);
            follow(nacos.rules(&key), &url, sentinel).await?
        }
        _ => return Err("--rules takes a file, or an etcd://, consul:// or nacos:// URL".into()),
    };
    Ok(Some(sink))
}

async fn follow<B: WritableBackend>(
    mut source: Source<B>,
    url: &Url,
    sentinel: &Sentinel,
) -> Result<Arc<dyn RuleSink>, Box<dyn Error>> {
    if let Some(kind) = parameter(url, "kind") {
        source = source.kind(kind.parse()?);
    }
    if parameter(url, "optional").is_some() {
        source = source.optional();
    }
    source.watch(sentinel).await?;
    Ok(Arc::new(source.writable()))
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}
