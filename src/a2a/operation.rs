//! The protocol's versions and its eleven operations.

/// A protocol version that differs on the wire. 0.2 is a subset of 0.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub enum Version {
    V1,
    V03,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::V1, Self::V03];

    /// Reads `Major.Minor`; the specification says that a patch number must not matter.
    pub fn parse(label: &str) -> Option<Self> {
        match label.trim().as_bytes() {
            b"1.0" | [b'1', b'.', b'0', b'.', ..] => Some(Self::V1),
            [b'0', b'.', b'3' | b'2'] | [b'0', b'.', b'3' | b'2', b'.', ..] => Some(Self::V03),
            _ => None,
        }
    }

    #[must_use]
    pub fn other(self) -> Self {
        if self == Self::V1 { Self::V03 } else { Self::V1 }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::V1 => "1.0",
            Self::V03 => "0.3",
        }
    }

    /// The header that lists the extensions a call asks for, or a reply used.
    pub fn extensions_header(self) -> &'static str {
        match self {
            Self::V1 => "a2a-extensions",
            Self::V03 => "x-a2a-extensions",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    SendStreaming,
    GetTask,
    ListTasks,
    CancelTask,
    Subscribe,
    CreateWebhook,
    GetWebhook,
    ListWebhooks,
    DeleteWebhook,
    GetExtendedCard,
}

impl Operation {
    pub const ALL: [Self; 11] = [
        Self::Send,
        Self::SendStreaming,
        Self::GetTask,
        Self::ListTasks,
        Self::CancelTask,
        Self::Subscribe,
        Self::CreateWebhook,
        Self::GetWebhook,
        Self::ListWebhooks,
        Self::DeleteWebhook,
        Self::GetExtendedCard,
    ];

    /// No name occurs in both versions, so the name alone decides the version.
    pub fn from_method(method: &str) -> Option<(Self, Version)> {
        Version::ALL.into_iter().find_map(|version| {
            let operation = Self::ALL.into_iter().find(|it| it.method(version) == method)?;
            Some((operation, version))
        })
    }

    pub fn method(self, version: Version) -> &'static str {
        let (v1, v03) = match self {
            Self::Send => ("SendMessage", "message/send"),
            Self::SendStreaming => ("SendStreamingMessage", "message/stream"),
            Self::GetTask => ("GetTask", "tasks/get"),
            // Not in the 0.3 specification, but some 0.3 agents and clients use it.
            Self::ListTasks => ("ListTasks", "tasks/list"),
            Self::CancelTask => ("CancelTask", "tasks/cancel"),
            Self::Subscribe => ("SubscribeToTask", "tasks/resubscribe"),
            Self::CreateWebhook => ("CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
            Self::GetWebhook => ("GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
            Self::ListWebhooks => ("ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
            Self::DeleteWebhook => ("DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
            Self::GetExtendedCard => ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
        };
        match version {
            Version::V1 => v1,
            Version::V03 => v03,
        }
    }

    /// The name in logs and metrics, whichever version was spoken.
    pub fn name(self) -> &'static str {
        self.method(Version::V1)
    }

    pub fn sends(self) -> bool {
        matches!(self, Self::Send | Self::SendStreaming)
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::SendStreaming | Self::Subscribe)
    }

    pub fn manages_webhooks(self) -> bool {
        matches!(self, Self::CreateWebhook | Self::GetWebhook | Self::ListWebhooks | Self::DeleteWebhook)
    }

    /// Whether it changes anything at the agent.
    pub fn acts(self) -> bool {
        self.sends() || matches!(self, Self::CancelTask | Self::CreateWebhook | Self::DeleteWebhook)
    }
}
