//! Spreading calls over several hosts, some of them bad.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{StatusCode, Uri},
};
use futures::{StreamExt, channel::mpsc, stream};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{
    Layer, ServiceExt,
    balance::p2c::Balance,
    buffer::Buffer,
    discover::Change,
    load::{CompleteOnResponse, PendingRequestsDiscover},
};
use tower_sentinel::{
    Resource, Sentinel,
    layer::{BaseUrls, GuardLayer, ReqwestGuard},
    outlier::{Ejection, Endpoints},
};

use crate::support::*;

struct Host {
    address: SocketAddr,
    is_mended: Arc<AtomicBool>,
    served: Arc<AtomicUsize>,
}

/// Five hosts. Until they are mended, the first hangs and the second answers 500.
async fn hosts() -> Vec<Host> {
    let host = async |number| {
        let (is_mended, served) = (Arc::new(AtomicBool::new(number > 1)), Arc::<AtomicUsize>::default());
        let (is_healthy, count) = (is_mended.clone(), served.clone());
        let answer = async move || match (is_healthy.load(Relaxed), number) {
            (true, _) => Ok(count.fetch_add(1, Relaxed).to_string()),
            (false, 0) => std::future::pending().await,
            (false, _) => Err(StatusCode::INTERNAL_SERVER_ERROR),
        };
        Host { address: serve(Router::new().fallback(answer)).await, is_mended, served }
    };
    stream::iter(0..5).then(host).collect().await
}

const TIMEOUT: Duration = Duration::from_millis(500);

/// The ejections are short, so that many probes fail during a test.
fn pool() -> (Resource, Endpoints) {
    let resource = Sentinel::new().resource("up");
    let pool = Endpoints::with(&resource, Ejection::default().duration(SECOND / 10, SECOND));
    (resource, pool)
}

async fn most_calls_succeed_and_mended_hosts_get_their_share(
    hosts: &[Host],
    resource: &Resource,
    call: impl AsyncFn() -> bool,
) {
    let successes = async |calls| {
        let results = stream::iter(0..calls).map(|_| call()).buffer_unordered(16);
        results.fold(0, async |sum, is_ok| sum + usize::from(is_ok)).await
    };
    let succeeded = successes(10_000).await;
    assert!(succeeded >= 9900, "{succeeded}");
    let was_ejected = |host: &Host| {
        resource
            .endpoints()
            .iter()
            .any(|status| status.name.ends_with(&host.address.to_string()) && status.ejections > 0)
    };
    // The balancer avoids a busy host, so the one that hangs may not have had five calls yet.
    for _ in 0..5 {
        successes(100).await;
    }
    assert!(was_ejected(&hosts[0]) && was_ejected(&hosts[1]));

    hosts.iter().for_each(|host| host.is_mended.store(true, Relaxed));
    let mending = async {
        while resource.endpoints().iter().any(|status| status.is_ejected) {
            successes(100).await;
        }
    };
    tokio::time::timeout(30 * SECOND, mending).await.unwrap();
    hosts.iter().for_each(|host| host.served.store(0, Relaxed));
    successes(2000).await;
    let served = Vec::from_iter(hosts.iter().map(|host| host.served.load(Relaxed)));
    assert!(served.iter().all(|calls| *calls > 300), "{served:?}");
}

#[tokio::test]
async fn reqwest_routes_around_a_host_that_hangs_and_one_that_fails() {
    let (hosts, (resource, pool)) = (hosts().await, pool());
    let urls = BaseUrls::new(pool, hosts.iter().map(|host| format!("http://{}", host.address))).unwrap();
    let client = client(ReqwestGuard::new(resource.clone()).timeout(TIMEOUT).base_urls(urls));
    let call = async || match client.get("http://up/").send().await {
        Ok(response) => response.status() == 200 && response.bytes().await.is_ok(),
        Err(_) => false,
    };
    most_calls_succeed_and_mended_hosts_get_their_share(&hosts, &resource, call).await;
}

#[tokio::test]
async fn towers_balancer_does_with_the_timeout_inside_it_or_around_it() {
    for is_inside in [true, false] {
        let (hosts, (resource, pool), (changes, discover)) = (hosts().await, pool(), mpsc::unbounded());
        let guard = GuardLayer::new(resource.clone()).http();
        let guard = if is_inside { guard.timeout(TIMEOUT) } else { guard };
        for &Host { address, .. } in &hosts {
            let request = move |()| Request::get(format!("http://{address}/")).body(Body::empty()).unwrap();
            let hyper = Client::builder(TokioExecutor::new()).build_http().map_request(request);
            let service = guard.clone().endpoint(pool.add(&address.to_string())).layer(hyper);
            changes.unbounded_send(Ok::<_, Infallible>(Change::Insert(address, service))).unwrap();
        }
        let client =
            Buffer::new(Balance::new(PendingRequestsDiscover::new(discover, CompleteOnResponse::default())), 16);
        let call = async || {
            let timeout = if is_inside { 60 * SECOND } else { TIMEOUT };
            match tokio::time::timeout(timeout, client.clone().oneshot(())).await {
                Ok(Ok(response)) => response.status() == 200 && response.collect().await.is_ok(),
                _ => false,
            }
        };
        most_calls_succeed_and_mended_hosts_get_their_share(&hosts, &resource, call).await;

        changes.unbounded_send(Ok(Change::Remove(hosts[0].address))).unwrap();
        assert!(call().await);
        assert_eq!(resource.endpoints().len(), 4);
    }
}

#[tokio::test]
async fn a_request_keeps_its_path_and_query_below_the_base() {
    let (address, (resource, pool)) = (serve(Router::new().fallback(async |uri: Uri| uri.to_string())).await, pool());
    let urls = BaseUrls::new(pool, [format!("http://{address}")]).unwrap();
    let client = client(ReqwestGuard::new(resource).base_urls(urls.clone()));
    for (base, url, sent) in [
        ("", "http://up", "/"),
        ("/", "https://other:1/a%20b/?q=1&r=%2F#part", "/a%20b/?q=1&r=%2F"),
        ("/v1/", "http://up/users/7", "/v1/users/7"),
        ("/v1", "http://up/../%2e%2e//a", "/v1//a"),
    ] {
        urls.set([format!("http://{address}{base}")]).unwrap();
        assert_eq!(client.get(url).send().await.unwrap().text().await.unwrap(), sent);
    }
}

#[test]
fn a_bad_list_of_base_urls_names_its_fault_and_changes_nothing() {
    let (resource, pool) = pool();
    let urls = BaseUrls::new(pool, ["http://a"]).unwrap();
    for (list, message) in [
        (&[][..], "there must be at least one base URL"),
        (&["http://b", "localhost:80"], "base URL 2 does not start with http:// or https://"),
        (&["10.0.0.1:80"], "base URL 1 is not like http://host:port: relative URL without a base"),
        (&["http://user:secret@b"], "base URL 1 has a user name or password: send those in a header"),
        (&["http://b/?key=1"], "base URL 1 has a query or a fragment"),
    ] {
        assert_eq!(urls.set(list).unwrap_err().to_string(), message);
        assert_eq!(Vec::from_iter(resource.endpoints().into_iter().map(|status| status.name)), ["http://a"]);
    }
}
