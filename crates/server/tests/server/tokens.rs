//! Java's token protocol, byte for byte.

use std::{fs, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Site, eventually};

const RULES: &str = r#"{
    "flow": [
        {"resource": "orders", "count": 10, "clusterMode": true, "clusterConfig": {"flowId": 111, "thresholdType": 1}},
        {"resource": "orders", "count": 0},
        {"resource": "orders", "count": 1, "limitApp": "web", "clusterMode": true, "clusterConfig": {"flowId": 2, "thresholdType": 1}},
        {"resource": "search", "count": 3, "clusterMode": true, "clusterConfig": {"flowId": 3}}
    ],
    "paramFlow": [
        {"resource": "orders", "paramIdx": -2, "count": 2, "clusterMode": true, "clusterConfig": {"flowId": 111, "thresholdType": 1},
         "paramFlowItemList": [{"object": "7", "classType": "int", "count": 1}]}
    ]
}"#;

struct Java(TcpStream);

fn bytes(hex: &str) -> Vec<u8> {
    let hex = hex.replace(' ', "");
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

impl Java {
    async fn connect(site: &Site) -> Self {
        Self(TcpStream::connect(site.server.tokens.unwrap()).await.unwrap())
    }

    async fn read(&mut self) -> Vec<u8> {
        let mut frame = vec![0; self.0.read_u16().await.unwrap().into()];
        self.0.read_exact(&mut frame).await.unwrap();
        frame
    }

    async fn ask(&mut self, request: &str) -> Vec<u8> {
        let frame = bytes(request);
        self.0.write_all(&[&(frame.len() as u16).to_be_bytes(), &frame[..]].concat()).await.unwrap();
        self.read().await
    }

    async fn ping(&mut self) -> u8 {
        self.ask("00000000 00 00000003 617070").await[9]
    }

    /// The status.
    async fn flow(&mut self, id: u64, count: i32) -> i8 {
        self.ask(&format!("00000001 01 {id:016X} {count:08X} 00")).await[5] as i8
    }

    async fn param(&mut self, values: &[&str]) -> i8 {
        self.ask(&format!("00000002 02 000000000000006F 00000001 {:08X} {}", values.len(), values.concat())).await[5]
            as i8
    }
}

#[tokio::test]
async fn each_rule_is_asked_for_by_its_own_id() {
    let site = Site::start("domain: shop", RULES).await;
    let mut java = Java::connect(&site).await;
    assert_eq!(java.ask("00000000 00 00000003 617070").await, bytes("00000000 00 00 00000001"));
    assert_eq!(java.ask("00000001 01 000000000000006F 00000001 00").await, bytes("00000001 01 00 00000009 00000000"));
    for (id, count, status) in
        [(111, 10, 1), (111, 9, 0), (111, 1, 1), (2, 1, 0), (2, 1, 1), (9, 1, 3), (2, 0, -4), (0, 1, -4)]
    {
        assert_eq!(java.flow(id, count).await, status, "{id} {count}");
    }
    site.clock.advance(Duration::from_secs(1));
    assert_eq!(java.flow(111, 10).await, 0);

    let (u1, u2, seven) = ("07 00000002 7531", "07 00000002 7532", "01 0000000000000007");
    for (values, status) in
        [(&[u1][..], 0), (&[seven], 0), (&[u2, seven], 1), (&[u1, u2], 0), (&[u1], 1), (&[u2], 0), (&[], -4)]
    {
        assert_eq!(java.param(values).await, status, "{values:?}");
    }
}

#[tokio::test]
async fn a_threshold_for_each_client_follows_the_clients_of_its_namespace() {
    let site = Site::start("domain: shop", RULES).await;
    let [mut one, mut two, mut other] =
        [Java::connect(&site).await, Java::connect(&site).await, Java::connect(&site).await];
    assert_eq!([one.ping().await, two.ping().await, two.ping().await], [1, 2, 2]);
    other.ask("00000000 00 00000001 78").await;
    assert_eq!([one.flow(3, 6).await, two.flow(3, 1).await], [0, 1]);
    drop(two);
    eventually(async || one.ping().await == 1).await;
    site.clock.advance(Duration::from_secs(1));
    assert_eq!([one.flow(3, 3).await, one.flow(3, 1).await], [0, 1]);
}

#[tokio::test]
async fn a_new_client_costs_one_load_of_the_rules() {
    let rule = |id| {
        format!(r#"{{"resource": "r{id}", "count": 1, "clusterMode": true, "clusterConfig": {{"flowId": {id}}}}}"#)
    };
    let rules = format!(r#"{{"flow": [{}]}}"#, Vec::from_iter((1..=50).map(rule)).join(","));
    let (site, mut clients) = (Site::start("domain: shop", &rules).await, vec![]);
    let version = site.sentinel.rules_version();
    for count in 1..=3 {
        let java = clients.push_mut(Java::connect(&site).await);
        java.ping().await;
        for id in 1..=50 {
            assert_eq!([java.flow(id, count).await, java.flow(id, 1).await], [0, 1]);
        }
        site.clock.advance(Duration::from_secs(1));
    }
    assert_eq!(site.sentinel.rules_version(), version + 2);
}

#[tokio::test]
async fn the_largest_threshold_for_each_client_fails_no_request() {
    let rules = RULES.replace(
        r#""count": 2, "clusterMode": true, "clusterConfig": {"flowId": 111, "thresholdType": 1}"#,
        r#""count": 1000000000000, "clusterMode": true, "clusterConfig": {"flowId": 111}"#,
    );
    let site = Site::start("domain: shop", &rules).await;
    let [mut one, mut two] = [Java::connect(&site).await, Java::connect(&site).await];
    assert_eq!([one.ping().await, two.ping().await], [1, 2]);
    assert_eq!(one.flow(3, 6).await, 0);
    for _ in 0..5 {
        assert_eq!(two.param(&["07 00000002 7531"]).await, 0);
    }
}

#[tokio::test]
async fn requests_overlap_and_an_edit_keeps_the_count() {
    let site = Site::start("domain: shop\ndescriptors: [{key: a, rate_limit: {unit: day}}]", RULES).await;
    let mut java = Java::connect(&site).await;
    let frames = (0..3000).flat_map(|xid| bytes(&format!("0011 {xid:08X} 01 000000000000006F 00000001")));
    java.0.write_all(&frames.collect::<Vec<_>>()).await.unwrap();
    let mut answers = std::collections::BTreeMap::new();
    while answers.len() < 3000 {
        let frame = java.read().await;
        answers.insert(frame[..4].to_vec(), frame[5]);
    }
    assert_eq!(answers.values().filter(|status| **status == 0).count(), 10);

    let rules = site.sentinel.rules().len();
    fs::write(site.folder.path().join("rules.json"), RULES.replace("\"count\": 10", "\"count\": 11")).unwrap();
    eventually(async || java.flow(111, 1).await == 0).await;
    assert_eq!((java.flow(111, 1).await, site.sentinel.rules().len()), (1, rules));
}

#[tokio::test]
async fn a_malformed_frame_gets_an_error_or_a_closed_connection() {
    let site = Site::start("domain: shop", RULES).await;
    let mut good = Java::connect(&site).await;
    for (frame, status) in
        [("00000001 09", -4), ("00000001 01 00", -4), ("00000000 00 7FFFFFFF", -4), ("00000000 00 00000000", -1)]
    {
        assert_eq!(good.ask(frame).await[5] as i8, status, "{frame}");
    }
    for stream in ["FFFF", "0000", "0002 0000", "474554202F20485454502F312E310D0A"] {
        let mut bad = Java::connect(&site).await;
        bad.0.write_all(&bytes(stream)).await.unwrap();
        assert!(bad.0.read_u8().await.is_err(), "{stream}");
    }
    assert_eq!(good.flow(111, 1).await, 0);
    site.server.shutdown().await;
    assert!(good.0.read_u8().await.is_err());
}
