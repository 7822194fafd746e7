//! All the peers that may dial in. They outlast reloads, and so do their links.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;

use super::Peer;

#[derive(Default)]
pub struct Peers {
    by_name: Mutex<HashMap<Arc<str>, Weak<Peer>>>,
    /// A link at this proxy has come, gone or changed.
    pub(super) changed: Arc<Notify>,
    /// Each clone stands for a call that is passed on for another proxy.
    pub(super) relayed: Arc<()>,
}

impl Peers {
    /// The same one for as long as anything holds it.
    pub fn named(&self, name: &Arc<str>) -> Arc<Peer> {
        let mut by_name = self.by_name();
        by_name.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let peer = Arc::new(Peer::new(name, &self.changed));
            by_name.retain(|_, peer| peer.strong_count() > 0);
            by_name.insert(name.clone(), Arc::downgrade(&peer));
            peer
        })
    }

    pub fn is_relaying(&self) -> bool {
        Arc::strong_count(&self.relayed) > 1
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<Peer>> {
        self.by_name().get(name)?.upgrade()
    }

    pub(super) fn all(&self) -> Vec<Arc<Peer>> {
        self.by_name().values().filter_map(Weak::upgrade).collect()
    }

    fn by_name(&self) -> MutexGuard<'_, HashMap<Arc<str>, Weak<Peer>>> {
        self.by_name.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
