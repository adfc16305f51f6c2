//! Passwords, tokens and certificates.

use std::{fs, path::Path, process::Command, time::Duration};

use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;
use tower_sentinel::{
    Sentinel,
    config::{Consul, Etcd, Nacos, RuleSink, Source, Tls, adapter::WritableBackend},
};

use crate::{
    centres::{limit, until_limit},
    process::{client, eventually, free_port},
    servers::{Product, Server, succeeds},
};

const SECRET: &str = "s3cret &=+é";

fn run(dir: &Path, line: &str, last: &[&str]) {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).args(last).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A folder with an authority, and a certificate from it for the server and one for a client.
fn certificates() -> (TempDir, Tls, Tls) {
    let dir = TempDir::new().unwrap();
    let request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    run(dir.path(), &format!("{request} -subj /CN=ca -keyout ca.key -out ca.pem"), &[]);
    for name in ["server", "client"] {
        let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        run(dir.path(), &format!("{request} -subj /O={name} -keyout {name}.key -out {name}.pem {leaf}"), &[]);
    }
    let read = |name| fs::read(dir.path().join(name)).unwrap();
    let trusting = Tls::new().trust(read("ca.pem")).unwrap();
    let mutual = trusting.clone().identity(read("client.pem"), read("client.key")).unwrap();
    (dir, trusting, mutual)
}

/// Saves and watches through `good`, also once a token of `lifetime` has expired. Each of `bad` is refused.
async fn check<B: WritableBackend>(good: Source<B>, lifetime: u64, bad: &[(Source<B>, &str)]) {
    eventually("the server takes a save", async || good.writable().save(&limit(1), None).await.is_ok()).await;
    let sentinel = Sentinel::new();
    good.watch(&sentinel).await.unwrap();
    sleep(Duration::from_secs(lifetime)).await;
    good.writable().save(&limit(2), Some(&limit(1))).await.unwrap();
    until_limit(&sentinel, 2).await;
    assert_eq!(sentinel.health().reload_failures, 0);
    for (source, cause) in bad {
        let error = source.clone().optional().watch(&Sentinel::new()).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
        assert!(!format!("{error} {source:?} {good:?}").contains("s3cret"));
    }
}

#[tokio::test]
#[ignore = "needs etcd and openssl"]
async fn etcd_takes_a_password_and_a_client_certificate() {
    let ((dir, trusting, mutual), plain, secure) = (certificates(), free_port(), free_port());
    let flags = format!(
        "--listen-client-urls http://127.0.0.1:{plain},https://127.0.0.1:{secure} --cert-file server.pem \
         --key-file server.key --trusted-ca-file ca.pem --client-cert-auth --auth-token-ttl 1"
    );
    let mut server = Server::launch(Product::Etcd, dir, plain, &flags);
    server.until_ready().await;
    let etcdctl = format!("etcdctl --endpoints {}", server.address());
    run(server.process.dir.path(), &format!("{etcdctl} user add"), &[&format!("root:{SECRET}")]);
    run(server.process.dir.path(), &format!("{etcdctl} auth enable"), &[]);

    let etcd = |tls: &Tls| Etcd::new(&format!("127.0.0.1:{secure}")).unwrap().tls(tls.clone());
    let bad = [
        (etcd(&mutual).rules("rules"), "user name is empty"),
        (etcd(&mutual).login("root", "s3cret?").rules("rules"), "cannot log in"),
        (etcd(&trusting).login("root", SECRET).rules("rules"), "error sending request"),
        (etcd(&Tls::new()).login("root", SECRET).rules("rules"), "UnknownIssuer"),
    ];
    check(etcd(&mutual).login("root", SECRET).rules("rules"), 3, &bad).await;
}

#[tokio::test]
#[ignore = "needs consul and openssl"]
async fn consul_takes_a_token_and_a_client_certificate() {
    let ((dir, trusting, mutual), secure) = (certificates(), free_port());
    let config = json!({
        "ports": {"https": secure},
        "ca_file": "ca.pem", "cert_file": "server.pem", "key_file": "server.key", "verify_incoming_https": true,
        "primary_datacenter": "dc1",
        "acl": {"enabled": true, "default_policy": "deny", "tokens": {"master": "s3cret"}},
    });
    fs::write(dir.path().join("secure.json"), config.to_string()).unwrap();
    let _server = Server::launch(Product::Consul, dir, free_port(), "-config-file secure.json");

    let consul = |tls: &Tls, token| {
        Consul::new(&format!("https://127.0.0.1:{secure}"))
            .unwrap()
            .tls(tls.clone())
            .token(token)
            .unwrap()
            .rules("a b/规则?")
    };
    let bad = [(consul(&mutual, "s3cret-not"), "403"), (consul(&trusting, "s3cret"), "error sending request")];
    check(consul(&mutual, "s3cret\n"), 0, &bad).await;
}

#[tokio::test]
#[ignore = "needs Java, Nacos's jars and openssl"]
async fn nacos_takes_a_password_over_tls() {
    let (dir, trusting, _) = certificates();
    let settings = format!(
        "nacos.core.auth.enabled=true\nnacos.core.auth.plugin.nacos.token.expire.seconds=2\n\
         server.ssl.certificate=file:server.pem\nserver.ssl.certificate-private-key=file:server.key\n\
         nacos.remote.server.rpc.tls.enableTls=true\nnacos.remote.server.rpc.tls.compatibility=false\n\
         nacos.remote.server.rpc.tls.certChainFile=file:{0}/server.pem\n\
         nacos.remote.server.rpc.tls.certPrivateKey=file:{0}/server.key\n",
        dir.path().display()
    );
    let authority = reqwest::Certificate::from_pem(&fs::read(dir.path().join("ca.pem")).unwrap()).unwrap();
    let admin = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let mut server = Server::launch(Product::Nacos, dir, free_port(), &settings);
    let url = format!("https://{}", server.address());
    let create = || admin.post(format!("{url}/nacos/v3/auth/user/admin")).form(&[("password", SECRET)]);
    server.process.until(async |_| succeeds(create()).await).await;
    assert!(!succeeds(client().get(server.url("nacos/v3/admin/core/state/readiness"))).await);

    let nacos = |tls: &Tls| Nacos::new(&url).unwrap().tls(tls.clone()).namespace("public").group("SHOP");
    let bad = [
        (nacos(&trusting).rules("rules"), "403"),
        (nacos(&trusting).login("nacos", "s3cret?").rules("rules"), "cannot log in"),
        (nacos(&Tls::new()).login("nacos", SECRET).rules("rules"), "UnknownIssuer"),
    ];
    check(nacos(&trusting).login("nacos", SECRET).rules("rules"), 3, &bad).await;
}
