//! Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.
//!
//! The arguments are the number of parameters, which is even, and an id by which a rerun carries on.
//! It prints the first and the last entry of the solution, and fails unless that has converged.

mod session;

use session::{Session, pb};

fn rosenbrock(x: &[f64]) -> (f64, Vec<f64>) {
    let (mut value, mut gradient) = (0.0, Vec::with_capacity(x.len()));
    for pair in x.chunks_exact(2) {
        let (across, along) = (pair[1] - pair[0] * pair[0], 1.0 - pair[0]);
        value += 100.0 * across * across + along * along;
        gradient.extend([-400.0 * pair[0] * across - 2.0 * along, 200.0 * across]);
    }
    (value, gradient)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let size: usize = std::env::args().nth(1).map_or(Ok(2), |text| text.parse())?;
    let id = std::env::args().nth(2).unwrap_or_default();
    let start: Vec<f64> = (0..size)
        .step_by(2)
        .flat_map(|i| [-1.2 + i as f64 / size as f64, 1.0])
        .collect();

    let spec = pb::SessionSpec {
        method: Some(pb::Method {
            kind: Some(pb::method::Kind::Lbfgs(Default::default())),
        }),
        ..Default::default()
    };
    let mut session = Session::create(spec, &start, &id).await?;
    while session.progress.state() == pb::SessionState::Running {
        let (value, gradient) = rosenbrock(&session.point);
        session.tell(value, &gradient).await?;
    }
    let solution = session.solution().await?;
    println!("{} {}", solution[0], solution[size - 1]);
    if id.is_empty() {
        session.delete().await?;
    }
    match session.progress.state() {
        pb::SessionState::Converged => Ok(()),
        _ => Err(session.progress.stop_reason.into()),
    }
}
