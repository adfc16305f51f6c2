//! Counters that release 0.1.0 wrote.

use std::time::SystemTime;

use crate::*;

#[test]
#[ignore = "needs redis-server"]
fn a_caller_who_has_used_600_of_1000_gets_400_more() {
    // The time of the recording, and then each key with its milliseconds to live and its `DUMP`.
    let mut lines = include_str!("v1.dump").lines();
    let recorded: i64 = lines.next().unwrap().parse().unwrap();
    let server = Server::on(server::free_port(), "", true);
    server.set_clock(recorded + 60 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    for line in lines {
        let (key_and_ttl, dump) = line.rsplit_once(' ').unwrap();
        let dump = data_encoding::HEXLOWER.decode(dump.as_bytes()).unwrap();
        redis::cmd("RESTORE").arg(Vec::from_iter(key_and_ttl.split(' '))).arg(dump).exec(&mut connection).unwrap();
    }

    let rules = Rules::from_json(include_str!("v1.rules.json")).unwrap();
    let [sentinel] = fleet(&server, &rules);
    for resource in ["whole", "per-origin", "per-value"] {
        let passes = |_: &u32| sentinel.call(resource).origin("ann").arg("ann").enter_blocking().is_ok();
        assert_eq!((0..1000).filter(passes).count(), 400, "{resource}");
    }
}
