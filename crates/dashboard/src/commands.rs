//! The commands that the dashboard sends. An error is the reason for a refusal.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use tokio::task::spawn_blocking;
use tower_sentinel_core::{Sentinel, adapter::WeakSentinel, rules::RuleKind};

use crate::{VERSION, rules::Editor, statistics};

const NO_CLUSTER: &str = r#"{"mode":-1,"lastModified":-1,"clientAvailable":false,"serverAvailable":false}"#;

pub(crate) struct Command {
    pub(crate) name: String,
    pub(crate) parameters: HashMap<String, String>,
    pub(crate) peer: IpAddr,
    /// Whether Java's dashboard sent it, and not an operator's script.
    pub(crate) is_from_dashboard: bool,
}

impl Command {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Result<Option<u64>, String> {
        self.get(name).map(|text| text.parse().map_err(|_| format!("invalid {name}"))).transpose()
    }

    fn kind(&self) -> Result<RuleKind, String> {
        self.get("type").and_then(|kind| kind.parse().ok()).ok_or_else(|| "invalid type".into())
    }
}

pub(crate) struct Commands {
    pub(crate) sentinel: WeakSentinel,
    pub(crate) editor: Editor,
}

impl Commands {
    pub(crate) async fn run(self: Arc<Self>, command: Command) -> Result<String, String> {
        let sentinel = self.sentinel.upgrade().ok_or("the service is shutting down")?;
        let kind = match &*command.name {
            "setRules" => command.kind()?,
            "setParamFlowRules" => RuleKind::ParamFlow,
            "gateway/updateRules" => RuleKind::GatewayFlow,
            "gateway/updateApiDefinitions" => RuleKind::ApiGroup,
            _ => {
                return spawn_blocking(move || read(&sentinel, &self.editor, &command))
                    .await
                    .map_err(|error| error.to_string())?;
            }
        };
        let peer = command.peer;
        match self.editor.replace(sentinel, kind, command).await {
            Ok(true) => tracing::info!(target: "tower_sentinel", %kind, %peer, "the dashboard changed the rules"),
            Ok(false) => {
                tracing::warn!(target: "tower_sentinel", %kind, %peer, "the dashboard changed rules that no source saves");
            }
            Err(error) => {
                tracing::error!(target: "tower_sentinel", %kind, %peer, %error, "refused the dashboard's change of rules");
                return Err(error.to_string());
            }
        }
        Ok("success".into())
    }
}

fn read(sentinel: &Sentinel, editor: &Editor, command: &Command) -> Result<String, String> {
    Ok(match &*command.name {
        "getRules" => editor.list(sentinel, command.kind()?),
        "getParamFlowRules" => editor.list(sentinel, RuleKind::ParamFlow),
        "gateway/getRules" => editor.list(sentinel, RuleKind::GatewayFlow),
        "gateway/getApiDefinitions" => editor.list(sentinel, RuleKind::ApiGroup),
        "metric" => {
            let (start, end) = (command.number("startTime")?, command.number("endTime")?);
            let millis = start.unwrap_or(u64::MAX)..=end.unwrap_or(u64::MAX);
            statistics::metric_lines(sentinel, millis, command.get("identity"))
        }
        "jsonTree" => statistics::tree(sentinel),
        "clusterNode" => statistics::resources(
            sentinel,
            command.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("notZero")),
        ),
        "getClusterMode" => NO_CLUSTER.into(),
        "version" => VERSION.into(),
        name => return Err(format!("Unknown command {name:?}")),
    })
}
