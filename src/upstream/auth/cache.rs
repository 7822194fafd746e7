//! Keeps a provider's credential, and renews it in good time.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::StatusCode;
use tokio::sync::Mutex;

use super::provider::{Credential, Provider};

/// However many calls want a credential, the provider is asked no more often.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);

pub(super) struct Cache {
    provider: Box<dyn Provider>,
    issued: ArcSwapOption<Issued>,
    /// When the provider last answered or failed, and why it failed.
    last_try: Arc<Mutex<Option<(Instant, String)>>>,
}

pub(super) struct Issued {
    pub credential: Box<dyn Credential>,
    renew_at: Instant,
    expires_at: Instant,
}

impl Cache {
    /// `previous` is kept, with its credential, if it would ask the same.
    pub fn renew<P: Provider + PartialEq>(provider: P, previous: Option<&Arc<Self>>) -> Arc<Self> {
        let kept = previous.filter(|it| (&*it.provider as &dyn Any).downcast_ref() == Some(&provider)).cloned();
        kept.unwrap_or_else(|| {
            Arc::new(Self { provider: Box::new(provider), issued: None.into(), last_try: Arc::default() })
        })
    }

    /// Waits only if there is none that still holds.
    pub async fn get(self: &Arc<Self>) -> Result<Arc<Issued>, String> {
        let valid = || self.issued.load_full().filter(|issued| Instant::now() < issued.expires_at);
        let issued = valid();
        if issued.as_ref().is_none_or(|issued| issued.renew_at <= Instant::now()) {
            self.start_renewal();
        }
        if let Some(issued) = issued {
            return Ok(issued);
        }
        let last_try = self.last_try.lock().await;
        valid().ok_or_else(|| last_try.as_ref().map(|(_, why)| why.clone()).unwrap_or_default())
    }

    /// `status` is what the source answered to it.
    pub fn note(self: &Arc<Self>, issued: &Arc<Issued>, status: StatusCode) {
        match status {
            StatusCode::UNAUTHORIZED => drop(self.issued.compare_and_swap(issued, None)),
            StatusCode::FORBIDDEN if issued.credential.may_expire_as_forbidden() => self.start_renewal(),
            _ => {}
        }
    }

    /// In a task of its own, so that it does not end with the call that wanted it.
    fn start_renewal(self: &Arc<Self>) {
        let Ok(mut last_try) = self.last_try.clone().try_lock_owned() else { return };
        if last_try.as_ref().is_some_and(|(at, _)| at.elapsed() < MIN_INTERVAL) {
            return;
        }
        let cache = self.clone();
        tokio::spawn(async move {
            let why =
                cache.obtain().await.err().unwrap_or_else(|| "the last one was refused, or expired at once".into());
            *last_try = Some((Instant::now(), format!("{}: {why}", cache.provider.name())));
        });
    }

    async fn obtain(&self) -> Result<(), String> {
        let asked_at = Instant::now();
        let obtained = tokio::time::timeout(TIMEOUT, self.provider.obtain()).await;
        let (credential, lifetime) = obtained.map_err(|_| format!("no answer within {} s", TIMEOUT.as_secs()))??;
        let at = |share: f64| asked_at + lifetime.min(MAX_LIFETIME).mul_f64(share);
        self.issued.store(Some(Arc::new(Issued { credential, renew_at: at(2.0 / 3.0), expires_at: at(0.95) })));
        Ok(())
    }
}
