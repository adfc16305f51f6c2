//! The web page, which is embedded in the binary.

use axum::{Router, extract::OriginalUri, http::header::CONTENT_TYPE, response::Html, routing::get};

macro_rules! assets {
    ($($content_type:literal: $($name:literal)+;)+) => {
        &[$($((concat!("/assets/", $name), $content_type, include_str!(concat!("../web/", $name))),)+)+]
    };
}

const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "style.css";
    "text/javascript; charset=utf-8":
        "api.js" "app.js" "chart.js" "dialog.js" "dom.js" "editor.js" "form.js" "format.js" "kinds.js" "listing.js" "parts.js" "quota.js"
        "views/breakers.js" "views/callers.js" "views/overview.js" "views/replicas.js"
        "views/resource.js" "views/rules.js" "views/tree.js";
};

pub(crate) fn router() -> Router {
    ASSETS.iter().fold(Router::new().route("/", get(index)), |router, &(path, content_type, content)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, content_type)], content) }))
    })
}

/// Links are relative, so that the page works under any prefix. At `/admin/sentinel` they must start with `sentinel/`.
async fn index(OriginalUri(uri): OriginalUri) -> Html<String> {
    let base = match uri.path().rsplit('/').next() {
        None | Some("") => ".".to_owned(),
        Some(segment) => format!("./{}", segment.replace('&', "&amp;").replace('"', "&quot;")),
    };
    Html(include_str!("../web/index.html").replace("{base}", &base))
}
