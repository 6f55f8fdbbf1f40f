//! A client for one session, to copy into your own program.

use std::error::Error;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};

#[allow(dead_code)] // The API has more than this client uses.
pub mod pb {
    tonic::include_proto!("gradus.v1");
}

/// Vectors cross in chunks of this many values, well under gRPC's limit for a message.
const CHUNK_VALUES: usize = 32768;

/// An optimiser on the server. `point` is the pending query while `progress` says that it runs.
pub struct Session {
    pub point: Vec<f64>,
    pub progress: pb::Progress,
    client: pb::optimizer_service_client::OptimizerServiceClient<Channel>,
    headers: MetadataMap,
    described: pb::Session,
    steps: Option<(
        mpsc::UnboundedSender<pb::StepRequest>,
        Streaming<pb::StepResponse>,
    )>,
}

/// Follows GRADUS_SERVER, GRADUS_TLS_CA and GRADUS_TOKEN.
fn connect() -> Result<(Channel, MetadataMap), Box<dyn Error>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let server = variable("GRADUS_SERVER").unwrap_or("127.0.0.1:50051".into());
    let address = server.trim_start_matches("tls://");
    let tls = match variable("GRADUS_TLS_CA") {
        Some(path) => {
            Some(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(std::fs::read(path)?)))
        }
        None => (address != server).then(|| ClientTlsConfig::new().with_native_roots()),
    };
    let mut headers = MetadataMap::new();
    if let Some(token) = variable("GRADUS_TOKEN") {
        let local = ["127.0.0.1:", "localhost:", "[::1]:"];
        if tls.is_none() && !local.iter().any(|host| address.starts_with(host)) {
            return Err(format!("the token would go to {address} unencrypted; use TLS").into());
        }
        headers.insert("authorization", format!("Bearer {}", token.trim()).parse()?);
    }
    let endpoint = match tls {
        Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?,
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    // Pings notice a server that has frozen or vanished.
    let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(20));
    Ok((endpoint.connect_lazy(), headers))
}

/// Repeats a call for up to a minute, unless the server has refused it. Every call here is harmless
/// to repeat. A refusal is read from the trailers, since a proxy may replace its status.
async fn retry<T>(mut call: impl AsyncFnMut() -> Result<T, Status>) -> Result<T, Status> {
    use Code::{Cancelled, Internal, ResourceExhausted, Unavailable, Unknown};
    let mut first_failure = None;
    loop {
        let mut status = match call().await {
            Err(status) => status,
            done => return done,
        };
        let mut may_pass = matches!(
            status.code(),
            Unavailable | Cancelled | Internal | Unknown | ResourceExhausted
        );
        let trailers = status.metadata();
        if let (Some(code), Some(message)) = (
            trailers.get("gradus-code"),
            trailers.get_bin("gradus-message-bin"),
        ) {
            let message = message.to_bytes().unwrap_or_default();
            status = Status::new(
                Code::from_bytes(code.as_bytes()),
                String::from_utf8_lossy(&message),
            );
            may_pass = status.code() == Unavailable;
        }
        if !may_pass
            || first_failure
                .get_or_insert(Instant::now())
                .elapsed()
                .as_secs()
                >= 60
        {
            return Err(status);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Puts each chunk in a message. The first is `first`, and the others have nothing else.
fn messages<M: Default>(mut first: M, values: &[f64], put: impl Fn(&mut M, pb::Vector)) -> Vec<M> {
    let count = values.len().div_ceil(CHUNK_VALUES);
    let chunks = values.chunks(CHUNK_VALUES).enumerate();
    let wrap = |(index, chunk): (usize, &[f64])| {
        let mut message = std::mem::take(&mut first);
        put(
            &mut message,
            pb::Vector {
                values: chunk.to_vec(),
                more: index + 1 < count,
                ..Default::default()
            },
        );
        message
    };
    chunks.map(wrap).collect()
}

fn request<M>(headers: &MetadataMap, message: M) -> Request<M> {
    Request::from_parts(headers.clone(), Default::default(), message)
}

impl Session {
    /// Starts a session. With an id, it carries on with the one that the same call has made.
    pub async fn create(
        spec: pb::SessionSpec,
        start: &[f64],
        id: &str,
    ) -> Result<Self, Box<dyn Error>> {
        let (channel, mut headers) = connect()?;
        let mut client = pb::optimizer_service_client::OptimizerServiceClient::new(channel);
        let first = pb::CreateSessionRequest {
            spec: Some(spec),
            session_id: id.into(),
            resume: !id.is_empty(),
            request_id: uuid::Uuid::new_v4().to_string(),
            ..Default::default()
        };
        let upload = messages(first, start, |message, chunk| {
            (message.more, message.initial_point) = (Some(chunk.more), Some(chunk));
        });
        let created = retry(async || {
            let upload = request(&headers, tokio_stream::iter(upload.clone()));
            client.stream_create_session(upload).await
        });
        let described = created.await?.into_inner().session.unwrap_or_default();
        headers.insert("gradus-session", described.id.parse()?); // Proxies route by this.
        let mut session = Self {
            point: vec![],
            progress: Default::default(),
            client,
            headers,
            described,
            steps: None,
        };
        (session.point, session.progress) = session.read(pb::PointKind::Next).await?;
        Ok(session)
    }

    /// Answers the pending query. If the stream breaks, the same step goes on a new one, and the
    /// server applies it once.
    pub async fn tell(&mut self, value: f64, gradient: &[f64]) -> Result<(), Status> {
        let first = pb::StepRequest {
            session_id: self.described.id.clone(),
            session_uid: self.described.uid.clone(),
            step: self.progress.steps + 1,
            value: Some(value),
            ..Default::default()
        };
        let step = messages(first, gradient, |message, chunk| {
            message.gradient = Some(chunk)
        });
        // A stream that has closed gives its cause when it is next read.
        let queue = |sender: &mpsc::UnboundedSender<_>| {
            step.iter()
                .try_for_each(|part| sender.send(part.clone()).ok())
        };
        retry(async || {
            let (sender, mut replies) = match self.steps.take() {
                Some((sender, replies)) => {
                    queue(&sender);
                    (sender, replies)
                }
                None => {
                    // The call returns with the first reply, so the step must be queued already.
                    let (sender, outbox) = mpsc::unbounded_channel();
                    queue(&sender);
                    let outbox = request(&self.headers, UnboundedReceiverStream::new(outbox));
                    (sender, self.client.stream_steps(outbox).await?.into_inner())
                }
            };
            let (mut point, mut progress, mut more) = (vec![], None, true);
            while more {
                let reply = replies
                    .message()
                    .await?
                    .ok_or(Status::unavailable("the stream has ended"))?;
                let chunk = reply.next.and_then(|next| next.point).unwrap_or_default();
                point.extend(chunk.values);
                (progress, more) = (progress.or(reply.progress), chunk.more);
            }
            (self.point, self.progress) = (point, progress.unwrap_or_default());
            self.steps = Some((sender, replies));
            Ok(())
        })
        .await
    }

    /// Gives the answer so far.
    pub async fn solution(&mut self) -> Result<Vec<f64>, Status> {
        Ok(self.read(pb::PointKind::Solution).await?.0)
    }

    /// Removes the session for good.
    pub async fn delete(&mut self) -> Result<(), Status> {
        let delete = pb::DeleteSessionRequest {
            session_id: self.described.id.clone(),
            session_uid: self.described.uid.clone(),
        };
        match retry(async || {
            self.client
                .delete_session(request(&self.headers, delete.clone()))
                .await
        })
        .await
        {
            // If it is not found, an attempt whose reply was lost has deleted it.
            Err(status) if status.code() != Code::NotFound => Err(status),
            _ => Ok(()),
        }
    }

    async fn read(&mut self, kind: pb::PointKind) -> Result<(Vec<f64>, pb::Progress), Status> {
        let read = pb::ReadPointRequest {
            session_id: self.described.id.clone(),
            session_uid: self.described.uid.clone(),
            kind: kind.into(),
            ..Default::default()
        };
        retry(async || {
            let call = self.client.read_point(request(&self.headers, read.clone()));
            let mut replies = call.await?.into_inner();
            let (mut values, mut progress) = (vec![], None);
            while let Some(reply) = replies.message().await? {
                values.extend(reply.point.unwrap_or_default().values);
                progress = progress.or(reply.progress);
            }
            Ok((values, progress.unwrap_or_default()))
        })
        .await
    }
}
