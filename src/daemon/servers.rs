//! Opens the two ports that the daemon listens on.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{info, warn};

use super::Error;
use crate::config::Deployment;
use crate::engine::Mode;
use crate::store::{self, Credentials, Limits, Route};
use crate::telemetry::Metrics;
use crate::telemetry::http::{self, Question};

fn bind(setting: &'static str, address: SocketAddr) -> Result<TcpListener, Error> {
    let listen = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    let listener = listen().map_err(|cause| Error::Listen { setting, address, cause })?;
    info!(address = %listener.local_addr()?, "listening for {setting}");
    Ok(listener)
}

pub fn http(
    deployment: &Deployment,
    mode: Mode,
    questions: mpsc::Sender<Question>,
    metrics: Arc<Metrics>,
) -> Result<Option<impl Future + use<>>, Error> {
    match bind("http.listen", deployment.http.listen) {
        Ok(listener) => Ok(Some(http::serve(listener, questions, metrics))),
        Err(error) if mode == Mode::Real => Err(error),
        Err(_) => {
            warn!(
                "http.listen is taken, perhaps by the real daemon, so this dry run serves no HTTP"
            );
            Ok(None)
        }
    }
}

/// Starts the store's thread. The future ends if that does.
pub fn store(
    deployment: &Deployment,
    routes: watch::Receiver<Route>,
) -> Result<impl Future + use<>, Error> {
    let listener = bind("store.listen", deployment.store.listen)?.into_std()?;
    let credentials = deployment.store.login.clone().map(|(username, password)| Credentials {
        username,
        password: Arc::new(move || password.read()),
    });
    let (alive, ended) = oneshot::channel::<()>();
    std::thread::Builder::new().name("store".into()).spawn(move || -> std::io::Result<()> {
        let (_alive, runtime) =
            (alive, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let _inside = runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        runtime.block_on(store::serve_routes(listener, routes, credentials, Limits::default()));
        Ok(())
    })?;
    Ok(ended)
}
