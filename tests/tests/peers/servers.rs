//! Config centres, written to through their own HTTP APIs.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use reqwest::RequestBuilder;
use serde_json::json;
use tempfile::TempDir;

use crate::process::{Process, client, free_port, in_repository};

#[derive(Clone, Copy)]
pub(crate) enum Product {
    Etcd,
    Consul,
    Nacos,
}

pub(crate) struct Server {
    product: Product,
    pub(crate) port: u16,
    pub(crate) process: Process,
}

impl Server {
    pub(crate) async fn start(product: Product) -> Self {
        let mut server = Self::launch(product, TempDir::new().unwrap(), free_port(), "");
        server.until_ready().await;
        server
    }

    /// `more` goes at the end of its command line.
    pub(crate) fn launch(product: Product, dir: TempDir, port: u16, more: &str) -> Self {
        let line = match product {
            Product::Etcd => {
                let (clients, peers) =
                    (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{}", port + 1000));
                format!(
                    "etcd --name one --data-dir data --listen-client-urls {clients} --advertise-client-urls {clients} \
                     --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster one={peers}"
                )
            }
            Product::Consul => {
                let ports =
                    json!({"http": port, "server": port + 1000, "serf_lan": port + 1001, "serf_wan": -1, "dns": -1});
                let config =
                    json!({"ports": ports, "disable_update_check": true, "performance": {"raft_multiplier": 1}});
                fs::write(dir.path().join("consul.json"), config.to_string()).unwrap();
                "consul agent -server -bootstrap -node one -bind 127.0.0.1 -data-dir data -config-file consul.json"
                    .into()
            }
            Product::Nacos => {
                let (jars, files) = (in_repository("target/peers/nacos"), in_repository("tests/java/nacos"));
                let (jars, files, home) = (jars.display(), files.display(), dir.path().display());
                fs::create_dir(dir.path().join("conf")).unwrap();
                let settings = format!(
                    "nacos.server.main.port={port}\n{}",
                    include_str!("../../java/nacos/application.properties")
                );
                fs::write(dir.path().join("conf/application.properties"), settings + more).unwrap();
                // Two Hessian jars share class names. The newer must come first, and pushing needs the older.
                let line = format!(
                    "java @{files}/jvm.options -Dnacos.home={home} -Duser.home={home} -Djava.io.tmpdir={home} \
                     -cp {jars}/hessian-4.0.63.jar:{jars}/* {files}/NacosPeer.java \
                     --logging.config=file:{files}/logback.xml --spring.config.additional-location=file:conf/"
                );
                return Self { product, port, process: Process::start(dir, &line) };
            }
        };
        Self { product, port, process: Process::start(dir, &format!("{line} {more}")) }
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address())
    }

    pub(crate) async fn until_ready(&mut self) {
        let request = match self.product {
            Product::Nacos => client().get(self.url("nacos/v3/admin/core/state/readiness")),
            _ => self.putting("ready", "yes"),
        };
        self.process.until(async |_| succeeds(request.try_clone().unwrap()).await).await;
    }

    fn putting(&self, key: &str, text: &str) -> RequestBuilder {
        match self.product {
            Product::Etcd => client()
                .post(self.url("v3/kv/put"))
                .json(&json!({"key": BASE64.encode(key), "value": BASE64.encode(text)})),
            Product::Consul => client().put(self.url(&format!("v1/kv/{key}"))).body(text.to_owned()),
            Product::Nacos => {
                let form = [("dataId", key), ("groupName", "SENTINEL_GROUP"), ("content", text)];
                client().post(self.url("nacos/v3/admin/cs/config")).form(&form)
            }
        }
    }

    pub(crate) async fn put(&self, key: &str, text: &str) {
        assert!(succeeds(self.putting(key, text)).await);
    }

    pub(crate) async fn delete(&self, key: &str) {
        let request = match self.product {
            Product::Etcd => client().post(self.url("v3/kv/deleterange")).json(&json!({"key": BASE64.encode(key)})),
            Product::Consul => client().delete(self.url(&format!("v1/kv/{key}"))),
            Product::Nacos => {
                let query = [("dataId", key), ("groupName", "SENTINEL_GROUP")];
                client().delete(self.url("nacos/v3/admin/cs/config")).query(&query)
            }
        };
        assert!(succeeds(request).await);
    }
}

pub(crate) async fn succeeds(request: RequestBuilder) -> bool {
    request.send().await.is_ok_and(|response| response.status().is_success())
}
