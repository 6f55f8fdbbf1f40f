// Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.
//
// The arguments are the number of parameters, which is even, and an id by which a rerun carries on.
// It prints the first and the last entry of the solution, and fails unless that has converged.

import { Session } from "./session.js";

function rosenbrock(x: number[]): [number, number[]] {
  let value = 0;
  const gradient = x.map(() => 0);
  for (let i = 0; i + 1 < x.length; i += 2) {
    const across = x[i + 1] - x[i] * x[i];
    const along = 1 - x[i];
    value += 100 * across * across + along * along;
    gradient[i] = -400 * x[i] * across - 2 * along;
    gradient[i + 1] = 200 * across;
  }
  return [value, gradient];
}

async function minimize(size: number, id: string): Promise<void> {
  const start = Array.from({ length: size }, (_, i) => (i % 2 ? 1 : -1.2 + i / size));
  const session = new Session();
  try {
    await session.create({ method: { lbfgs: {} } }, start, id);
    while (session.progress?.state === "SESSION_STATE_RUNNING") await session.tell(...rosenbrock(session.point));
    const solution = await session.solution();
    console.log(solution[0], solution[size - 1]);
    if (!id) await session.delete();
    if (session.progress?.state !== "SESSION_STATE_CONVERGED") throw new Error(session.progress?.stopReason);
  } finally {
    session.close();
  }
}

const [size = "2", id = ""] = process.argv.slice(2);
await minimize(Number(size), id).catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
