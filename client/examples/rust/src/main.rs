//! Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, transport::Endpoint};

pub mod pb {
    tonic::include_proto!("gradus.v1");
}

fn rosenbrock(x: &[f64]) -> (f64, Vec<f64>) {
    let (across, along) = (x[1] - x[0] * x[0], 1.0 - x[0]);
    let gradient = vec![-400.0 * x[0] * across - 2.0 * along, 200.0 * across];
    (100.0 * across * across + along * along, gradient)
}

fn vector(values: Vec<f64>) -> Option<pb::Vector> {
    Some(pb::Vector {
        values,
        ..Default::default()
    })
}

/// Repeats a call while the connection is at fault. Every call here is harmless to repeat.
async fn retry<T>(mut call: impl AsyncFnMut() -> Result<T, Status>) -> Result<T, Status> {
    let cut = [
        Code::Unavailable,
        Code::Cancelled,
        Code::Internal,
        Code::Unknown,
    ];
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match call().await {
            Err(status) if cut.contains(&status.code()) && Instant::now() < deadline => {}
            result => return result,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::var("GRADUS_SERVER").unwrap_or("127.0.0.1:50051".into());
    let channel = Endpoint::from_shared(format!("http://{address}"))?.connect_lazy();
    let mut client = pb::optimizer_service_client::OptimizerServiceClient::new(channel);

    let method = Some(pb::Method {
        kind: Some(pb::method::Kind::Lbfgs(Default::default())),
    });
    let create = pb::CreateSessionRequest {
        spec: Some(pb::SessionSpec {
            method,
            ..Default::default()
        }),
        initial_point: vector(vec![-1.2, 1.0]),
        request_id: uuid::Uuid::new_v4().to_string(),
        ..Default::default()
    };
    let created = retry(async || client.create_session(create.clone()).await)
        .await?
        .into_inner();
    let session_id = created.session.unwrap_or_default().id;

    let mut stream: Option<(mpsc::UnboundedSender<pb::StepRequest>, _)> = None;
    let mut next = created.next;
    while let Some(query) = next {
        let (value, gradient) = rosenbrock(&query.point.unwrap_or_default().values);
        let step = pb::StepRequest {
            session_id: session_id.clone(),
            step: query.step,
            value: Some(value),
            gradient: vector(gradient),
            ..Default::default()
        };
        // If the stream breaks, send the same step on a new one: the server applies it once.
        let reply = retry(async || {
            let (sender, mut replies) = match stream.take() {
                Some((sender, replies)) if sender.send(step.clone()).is_ok() => (sender, replies),
                _ => {
                    // The call returns with the first reply, so the step must be queued already.
                    let (sender, outbox) = mpsc::unbounded_channel();
                    sender.send(step.clone()).ok();
                    let call = client
                        .stream_steps(UnboundedReceiverStream::new(outbox))
                        .await?;
                    (sender, call.into_inner())
                }
            };
            let reply = replies
                .message()
                .await?
                .ok_or(Status::unavailable("the stream ended"))?;
            stream = Some((sender, replies));
            Ok(reply)
        });
        next = reply.await?.next;
    }

    let read = pb::ReadPointRequest {
        session_id: session_id.clone(),
        ..Default::default()
    };
    let chunk = retry(async || {
        client
            .read_point(read.clone())
            .await?
            .into_inner()
            .message()
            .await
    })
    .await?;
    let solution = chunk
        .and_then(|chunk| chunk.point)
        .unwrap_or_default()
        .values;
    println!("{} {}", solution[0], solution[1]);
    let delete = pb::DeleteSessionRequest {
        session_id: session_id.clone(),
        ..Default::default()
    };
    if let Err(status) = client.delete_session(delete).await {
        eprintln!("session {session_id} may be left on the server: {status}");
    }
    Ok(())
}
