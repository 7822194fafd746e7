//! A gRPC call as bytes, for a test that treats every method alike.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use tokio::net::TcpStream;

/// Returns what came as text: up to `max_chunks` of the body, and the details of an error. An empty `key` is none.
pub async fn grpc_call(
    port: u16,
    method: &str,
    [token, key]: [&str; 2],
    message: Vec<u8>,
    max_chunks: usize,
) -> String {
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(("127.0.0.1", port)).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(format!("http://proxy/lf.a2a.v1.A2AService/{method}"))
        .header("content-type", "application/grpc")
        .header("authorization", format!("Bearer {token}"));
    let request = if key.is_empty() { request } else { request.header("idempotency-key", key) };
    let (response, mut upload) = client.send_request(request.body(()).unwrap(), false).unwrap();
    upload.send_data([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into(), true).unwrap();
    let (mut head, mut body) = response.await.unwrap().into_parts();
    let mut bytes = Vec::new();
    for _ in 0..max_chunks {
        let Some(Ok(chunk)) = body.data().await else {
            head.headers.extend(body.trailers().await.unwrap_or_default().unwrap_or_default());
            break;
        };
        drop(body.flow_control().release_capacity(chunk.len()));
        bytes.extend(chunk);
    }
    if let Some(details) = head.headers.get("grpc-status-details-bin") {
        bytes.extend(STANDARD_NO_PAD.decode(details.to_str().unwrap().trim_end_matches('=')).unwrap());
    }
    String::from_utf8_lossy(&bytes).into()
}
