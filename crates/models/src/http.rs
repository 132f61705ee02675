//! The one way that an HTTP client is made.

use std::time::Duration;

/// A client for `url`'s host. It waits two hours for a byte, since a server on a CPU can be that slow over a prompt.
pub fn client(url: &reqwest::Url) -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = reqwest::Client::builder()
        .user_agent(concat!("prentice/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(7200))
        .tcp_keepalive(Duration::from_secs(30));
    if url.scheme() == "http" {
        // Loading the system's certificates takes longer than the rest of start-up.
        client = client.tls_certs_only([]);
    }
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) { client.no_proxy() } else { client }
}

pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
