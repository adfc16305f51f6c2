//! The default rustls provider belongs to the process, so this test has one to itself.

use std::net::TcpListener;

use rustls::crypto::CryptoProvider;
use tower_sentinel_core::Sentinel;
use tower_sentinel_redis::Redis;

#[test]
fn a_provider_is_installed_only_once_tls_is_put_to_use() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let open = |scheme| Redis::open(&format!("{scheme}://{}", silent.local_addr().unwrap())).unwrap();
    let secure = open("rediss");
    open("redis").limits("shop").start(&Sentinel::new()).unwrap();
    assert!(CryptoProvider::get_default().is_none());

    secure.limits("shop").start(&Sentinel::new()).unwrap();
    assert!(CryptoProvider::get_default().is_some());
}
