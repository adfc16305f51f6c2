//! Drives headless Chromium. Every step waits for its condition, so a slow machine only makes a test slower.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    process::{Command, Stdio},
    time::Duration,
};

use fantoccini::{Client, ClientBuilder, Locator, error::CmdError, wd::WebDriverCompatibleCommand};
use futures::FutureExt;
use hyper_util::client::legacy::connect::HttpConnector;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::Mutex,
    time::{Instant, sleep},
};

const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";

pub(crate) struct Page(Client);

/// Opens `url`, runs `test`, and closes the browser even if the test fails.
pub(crate) async fn browse(url: &str, test: impl AsyncFnOnce(&Page)) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;

    let mut driver = tokio::process::Command::new("chromedriver");
    let driver = driver.arg("--port=0").stdout(Stdio::piped()).kill_on_drop(true);
    let mut driver = driver.spawn().expect("chromedriver is on PATH");
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
    let port = loop {
        let line = lines.next_line().await.unwrap().expect("chromedriver names its port");
        if let Some((_, port)) = line.split_once("successfully on port ") {
            break port.trim_end_matches('.').to_owned();
        }
    };
    let mut builder = ClientBuilder::new(HttpConnector::new());
    builder.capabilities([("goog:chromeOptions".to_owned(), options())].into_iter().collect());
    let page = Page(builder.connect(&format!("http://127.0.0.1:{port}")).await.unwrap());

    let run = async {
        page.0.goto(url).await.unwrap();
        test(&page).await;
    };
    let outcome = AssertUnwindSafe(run).catch_unwind().await;
    page.0.close().await.unwrap();
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

/// Runs `test` in a window as wide as a desktop's, and then in one as narrow as a phone's.
pub(crate) async fn at_both_widths(test: impl AsyncFn(&Page)) {
    browse("about:blank", async |page| {
        for (width, height) in [(1400, 900), (390, 844)] {
            let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            page.0
                .issue_cmd(DevTools(json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics})))
                .await
                .unwrap();
            test(page).await;
            assert_eq!(page.eval("innerWidth").await, width);
        }
    })
    .await;
}

/// A window cannot be made as narrow as a phone, but its page can.
#[derive(Debug)]
struct DevTools(Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, driver: &url::Url, session: Option<&str>) -> Result<url::Url, url::ParseError> {
        driver.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &url::Url) -> (Method, Option<String>) {
        (Method::POST, Some(self.0.to_string()))
    }
}

fn options() -> Value {
    let path = std::env::var_os("PATH").unwrap();
    let binary = std::env::split_paths(&path).map(|folder| folder.join("chromium")).find(|file| file.is_file());
    let mut args = vec![
        "--headless",
        "--window-size=1400,1100",
        "--disable-gpu",
        "--disable-quic",
        "--disable-dev-shm-usage",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ];
    // Chromium does not start as root with its sandbox on.
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
        args.push("--no-sandbox");
    }
    json!({"binary": binary.expect("chromium is on PATH"), "args": args})
}

impl Page {
    async fn until(&self, what: &str, attempt: impl AsyncFn() -> Result<bool, CmdError>) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match attempt().await {
                Ok(true) => return,
                last if Instant::now() > deadline => {
                    panic!("gave up on {what}: {last:?}\n{}", self.eval("document.body.innerText").await)
                }
                _ => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    pub(crate) async fn eval(&self, expression: &str) -> Value {
        self.0.execute(&format!("return {expression}"), vec![]).await.unwrap()
    }

    /// Waits for an element that matches `selector` and holds `text`.
    pub(crate) async fn sees(&self, selector: &str, text: &str) {
        let script =
            "return [...document.querySelectorAll(arguments[0])].some(e => e.textContent.includes(arguments[1]))";
        let seen = async || Ok(self.0.execute(script, vec![selector.into(), text.into()]).await? == true);
        self.until(&format!("{text:?} in {selector}"), seen).await;
    }

    /// Waits until no element that matches `selector` holds `text`.
    pub(crate) async fn lacks(&self, selector: &str, text: &str) {
        self.each(selector, &format!("!e.textContent.includes({})", json!(text))).await;
    }

    /// Waits until the elements are wholly on the screen, with nothing over them.
    pub(crate) async fn in_view(&self, selector: &str) {
        let test = "(r => r.width > 0 && r.top >= -1 && r.left >= 0 && r.bottom <= innerHeight + 1 && r.right <= innerWidth
            && e.contains(document.elementFromPoint(r.left + r.width / 2, r.top + r.height / 4)))(e.getBoundingClientRect())";
        self.each(selector, test).await;
    }

    /// Waits until the elements are wide enough for what they hold.
    pub(crate) async fn fits(&self, selector: &str) {
        self.each(selector, "e.scrollWidth <= e.clientWidth").await;
    }

    /// Waits until some element matches `selector`, and `test` holds of each as `e`.
    async fn each(&self, selector: &str, test: &str) {
        let script = format!(
            "const all = [...document.querySelectorAll(arguments[0])]; return all.length > 0 && all.every(e => {test})"
        );
        self.until(&format!("{test} of {selector}"), async || {
            Ok(self.0.execute(&script, vec![selector.into()]).await? == true)
        })
        .await;
    }

    /// Loads the page afresh, even if only the fragment differs.
    pub(crate) async fn open(&self, url: &str) {
        self.0.goto("about:blank").await.unwrap();
        self.0.goto(url).await.unwrap();
    }

    pub(crate) async fn back(&self) {
        self.0.back().await.unwrap();
    }

    pub(crate) async fn reload(&self) {
        self.0.refresh().await.unwrap();
    }

    pub(crate) async fn search(&self, text: &str) {
        self.click("[type=search]").await;
        self.press(text).await;
    }

    pub(crate) async fn counts(&self, selector: &str, count: usize) {
        let found = async || Ok(self.0.find_all(Locator::Css(selector)).await?.len() == count);
        self.until(&format!("{count} of {selector}"), found).await;
    }

    pub(crate) async fn click(&self, selector: &str) {
        self.until(selector, async || self.0.find(Locator::Css(selector)).await?.click().await.map(|()| true)).await;
    }

    /// Sets a field of the open form: picks the option of a choice, ticks a flag, or types over the text.
    pub(crate) async fn fill(&self, name: &str, value: &str) {
        let selector = format!(r#"dialog [name="{name}"]"#);
        self.counts(&selector, 1).await;
        let field = self.0.find(Locator::Css(&selector)).await.unwrap();
        match field.prop("type").await.unwrap().as_deref() {
            Some("select-one") => field.select_by_value(value).await,
            Some("checkbox") => field.click().await,
            // Control and A, the release of Control, and Backspace.
            _ => field.send_keys(&format!("\u{e009}a\u{e000}\u{e003}{value}")).await,
        }
        .unwrap();
    }

    pub(crate) async fn submit(&self) {
        self.click("dialog [type=submit]").await;
        self.counts("dialog", 0).await;
    }

    /// Types at whatever has the focus.
    pub(crate) async fn press(&self, keys: &str) {
        self.0.active_element().await.unwrap().send_keys(keys).await.unwrap();
    }

    /// Presses Tab until the focus is on `selector`.
    pub(crate) async fn tab_to(&self, selector: &str) {
        let focused = format!("document.activeElement.matches({})", json!(selector));
        let arrived = async || {
            self.press("\u{e004}").await;
            Ok(self.eval(&focused).await == true)
        };
        self.until(&format!("the focus on {selector}"), arrived).await;
    }
}
