//! Who sent a logged request.

use std::net::IpAddr;

use tower_sentinel_core::Origin;

use super::{
    fields::{Field, Slots, Values},
    keys::FORWARDED,
    proxies::{Proxies, address, without_port},
    quoted,
};

const MAX_NAME_BYTES: usize = 253;

/// The client, unless the line says that it is not known. `layout` has the fields that the line should have.
pub(super) fn origin(values: &Values<'_>, layout: &Slots, proxies: &Proxies) -> Result<Option<Origin>, String> {
    if layout.has_any(&[Field::Client, Field::Peer]) && !values.has(Field::Client) && !values.has(Field::Peer) {
        return Err("the line has no client".into());
    }
    let (client, peer) = (values.get(Field::Client), values.get(Field::Peer));
    let forwarded =
        || Vec::from_iter(values.keys().filter(|(key, _)| *key == FORWARDED).map(|(_, hops)| hops)).join(",");
    let Some(text) = (if proxies.are_named() { peer.or(client) } else { client.or(peer) }) else {
        check_neighbours(values, false)?;
        return Ok(proxies.client(None, &forwarded()).map(Origin::from));
    };
    let found = match address(text) {
        Some(peer) if proxies.are_named() => proxies.client(Some(peer), &forwarded()),
        Some(client) => Some(client),
        // Only a proxy on the same machine can reach a Unix socket.
        None if is_socket(text) && proxies.are_named() => proxies.client(None, &forwarded()),
        // Some formats have the forwarded list in the client's place.
        None if text.split(',').all(|hop| !hop.trim_start().contains(' ')) => proxies.client(None, text),
        None => None,
    };
    let name = || Some(without_port(text)).filter(|name| is_host_name(name) || is_socket(name)).map(Origin::from);
    let origin = found.map(Origin::from).or_else(name);
    let origin = origin.ok_or_else(|| format!("the client {} is neither an address nor a host name", quoted(text)))?;
    check_neighbours(values, found.is_some())?;
    Ok(Some(origin))
}

/// The common format's first fields are bare words, so a line with other words in front can have its shape. It is
/// refused if the client might be one of the fields beside the one that was taken for it.
fn check_neighbours(values: &Values<'_>, is_address: bool) -> Result<(), String> {
    if !values.has(Field::Ident) {
        return Ok(());
    }
    let [host, ident, user] = [Field::ServerName, Field::Ident, Field::User].map(|field| values.get(field));
    let is_doubtful = host.is_some_and(|host| host.parse::<IpAddr>().is_ok())
        || ident.is_some_and(|ident| !is_address || !is_word(ident))
        || user.is_some_and(|user| !is_address && (user.contains(' ') || address(user).is_some()));
    if is_doubtful { Err("it is not clear which of the fields before the time is the client".into()) } else { Ok(()) }
}

/// What Apache logs with `HostnameLookups`. A name without a dot is more likely to be that of a container or a program.
fn is_host_name(text: &str) -> bool {
    let has_domain = text.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic));
    is_word(text) && text.len() <= MAX_NAME_BYTES && (has_domain || text == "localhost")
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// What nginx and Caddy log for a peer on a Unix socket.
fn is_socket(text: &str) -> bool {
    matches!(text, "unix:" | "@")
}
