//! The formats that have names.

pub(in crate::replay) struct Preset {
    pub(in crate::replay) name: &'static str,
    /// Whether a line's shape is proof enough of the format.
    pub(in crate::replay) is_detected: bool,
    pub(super) description: &'static str,
    /// A line is read by the first of these that it fits.
    pub(super) templates: &'static [&'static str],
    pub(super) has_escapes: bool,
}

/// The common format, with more fields before and after it.
macro_rules! common {
    ($before:literal, $after:literal) => {
        concat!($before, r#"$remote_addr $remote_ident $remote_user [$time_local] "$request" $status $size"#, $after)
    };
}

pub(in crate::replay) const PRESETS: [Preset; 4] = [
    Preset {
        name: "combined",
        is_detected: true,
        description: r#"`address - user [time] "request" status size`, as in a combined access log"#,
        templates: &[
            common!("", r#" "$http_referer" "$http_user_agent""#),
            common!("", ""),
            common!("$server_name ", r#" "$http_referer" "$http_user_agent""#),
            common!("$server_name ", ""),
        ],
        has_escapes: true,
    },
    // Other formats also have a third quoted field, and it may well hold an upstream's address.
    Preset {
        name: "main",
        is_detected: false,
        description: "a line of a combined access log, and then X-Forwarded-For in quotes",
        templates: &[common!("", r#" "$http_referer" "$http_user_agent" "$http_x_forwarded_for""#)],
        has_escapes: true,
    },
    Preset {
        name: "envoy",
        is_detected: true,
        description: r#"`[time] "request" status flags ...`, as in Envoy's default access log"#,
        templates: &[concat!(
            r#"[$start_time] "$request" $status $flags $received $sent $duration_ms $service_time "#,
            r#""$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$host" "$upstream""#,
        )],
        has_escapes: false,
    },
    // The logger's name tells a request's line from the error line that repeats it.
    Preset {
        name: "caddy",
        is_detected: true,
        description: "a JSON object with `ts` and `request`, as in Caddy's access log",
        templates: &[r#"{
            "logger": "http.log.access$name", "ts": $msec, "duration": $request_time, "status": $status,
            "request": {
                "client_ip": $remote_addr, "remote_ip": $realip_remote_addr, "remote_addr": $realip_remote_addr,
                "method": $request_method, "host": $host, "uri": $request_uri, "headers": $headers
            }
        }"#],
        has_escapes: true,
    },
];

pub(super) fn preset(name: &str) -> Option<&'static Preset> {
    let name = if matches!(name, "common" | "vhost_combined") { "combined" } else { name };
    PRESETS.iter().find(|preset| preset.name == name)
}
