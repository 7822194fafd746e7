//! A TCP relay on loopback, whose connections a test can cut, or freeze without a word to either end.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Cable {
    pub url: String,
    faults: watch::Sender<bool>,
}

impl Cable {
    pub async fn to(port: u16) -> Self {
        let (listener, faults) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(false));
        let cable = Self { url: format!("http://{}", listener.local_addr().unwrap()), faults: faults.clone() };
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, port, faults.subscribe()));
            }
        });
        cable
    }

    /// The open connections. Later ones work.
    pub fn cut(&self) {
        self.faults.send_replace(false);
    }

    pub fn freeze(&self) {
        self.faults.send_replace(true);
    }
}

async fn relay(mut near: TcpStream, port: u16, mut is_frozen: watch::Receiver<bool>) {
    let Ok(mut far) = TcpStream::connect(("127.0.0.1", port)).await else { return };
    [&near, &far].iter().for_each(|it| it.set_nodelay(true).unwrap());
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
        _ = is_frozen.changed() => {}
    }
    if *is_frozen.borrow() {
        std::future::pending().await
    }
}
