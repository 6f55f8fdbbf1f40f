// Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import type { Query__Output } from "./generated/gradus/v1/Query.js";
import type { StepResponse__Output } from "./generated/gradus/v1/StepResponse.js";
import type { ProtoGrpcType } from "./generated/service.js";

function rosenbrock([x, y]: number[]): [number, number[]] {
  const across = y - x * x;
  const along = 1 - x;
  return [100 * across * across + along * along, [-400 * x * across - 2 * along, 200 * across]];
}

/** Repeats a call while the connection is at fault. Every call here is harmless to repeat. */
async function retry<T>(call: () => Promise<T>): Promise<T> {
  const cut = [grpc.status.UNAVAILABLE, grpc.status.CANCELLED, grpc.status.INTERNAL, grpc.status.UNKNOWN];
  for (const deadline = Date.now() + 60_000; ; await sleep(100)) {
    try {
      return await call();
    } catch (error) {
      if (!cut.includes((error as grpc.ServiceError).code) || Date.now() > deadline) throw error;
    }
  }
}

const includeDirs = [fileURLToPath(new URL("../../../../proto", import.meta.url))];
const definition = loadSync("gradus/v1/service.proto", { includeDirs, longs: String, defaults: true });
const api = (grpc.loadPackageDefinition(definition) as unknown as ProtoGrpcType).gradus.v1;
const address = process.env.GRADUS_SERVER ?? "127.0.0.1:50051";
const client = new api.OptimizerService(address, grpc.credentials.createInsecure());

const create = {
  spec: { method: { lbfgs: {} } },
  initialPoint: { values: [-1.2, 1] },
  requestId: randomUUID(),
};
const created = await retry(() => promisify(client.createSession).call(client, create));
const sessionId = created?.session?.id;

let stream: ReturnType<typeof client.streamSteps> | undefined;
let query: Query__Output | null | undefined = created?.next;
while (query?.point) {
  const [value, values] = rosenbrock(query.point.values);
  const step = { sessionId, step: query.step, value, gradient: { values } };
  // If the stream breaks, send the same step on a new one: the server applies it once.
  const reply: StepResponse__Output = await retry(async () => {
    stream ??= client.streamSteps().on("error", () => (stream = undefined));
    stream.write(step);
    return (await once(stream, "data"))[0];
  });
  query = reply.next;
}
stream?.end();

const [solution] = await retry(() => client.readPoint({ sessionId }).toArray());
console.log(...solution.point.values);
client.deleteSession({ sessionId }, (error) => {
  if (error) console.error(`session ${sessionId} may be left on the server: ${error.message}`);
  client.close();
});
