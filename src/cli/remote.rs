//! Asks a running daemon over HTTP.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

pub use axum::http::Method;
use axum::http::Request;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;

use crate::config::Deployment;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("no binsweep answers at {address}: {cause}")]
pub struct Unanswered {
    address: String,
    cause: String,
}

pub const FIX: &str = "start `binsweep run`, or give its http.listen with --address";

/// Checks an `--address`.
pub fn address(text: &str) -> Result<String, &'static str> {
    let in_host = |c: char| c.is_ascii_alphanumeric() || "-._:[]%".contains(c);
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && host.chars().all(in_host) && port.parse::<u16>().is_ok() =>
        {
            Ok(text.into())
        }
        _ => Err("write a host and a port, such as 127.0.0.1:9311"),
    }
}

/// Where a daemon with this configuration listens, if it runs on this machine.
pub fn local_address(deployment: &Deployment) -> String {
    let mut address = deployment.http.listen;
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address.to_string()
}

/// Sends one request, and reads the answer as JSON.
pub async fn ask<T: DeserializeOwned>(
    address: &str,
    method: Method,
    path: &str,
    body: &[u8],
) -> Result<T, Unanswered> {
    let exchange = async {
        let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
        let request = request.body(Full::new(Bytes::copy_from_slice(body)))?;
        let response = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
        let parsed = serde_json::from_slice(&body).ok().filter(|_| head.status.is_success());
        parsed.ok_or_else(|| format!("the answer is not one of ours: {}", head.status).into())
    };
    let result: Result<_, Box<dyn Error + Send + Sync>> = (tokio::time::timeout(TIMEOUT, exchange)
        .await)
        .unwrap_or_else(|_| Err(format!("no answer in {TIMEOUT:?}").into()));
    result.map_err(|error| {
        // The client's own message says only at which step it failed.
        let causes = std::iter::successors(Some(&*error as &dyn Error), |&error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Unanswered { address: address.into(), cause }
    })
}
