// A client for one session, to copy into your own program.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import * as grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import type { CreateSessionResponse__Output } from "./generated/gradus/v1/CreateSessionResponse.js";
import type { OptimizerServiceClient } from "./generated/gradus/v1/OptimizerService.js";
import type { PointKind } from "./generated/gradus/v1/PointKind.js";
import type { Progress__Output } from "./generated/gradus/v1/Progress.js";
import type { ReadPointResponse__Output } from "./generated/gradus/v1/ReadPointResponse.js";
import type { SessionSpec } from "./generated/gradus/v1/SessionSpec.js";
import type { StepResponse__Output } from "./generated/gradus/v1/StepResponse.js";
import type { ProtoGrpcType } from "./generated/service.js";

// Vectors cross in chunks of this many values, well under gRPC's limit for a message.
const CHUNK_VALUES = 32768;

const includeDirs = [fileURLToPath(new URL("../../../../proto", import.meta.url))];
const definition = loadSync("gradus/v1/service.proto", { includeDirs, longs: Number, enums: String, defaults: true });
const api = (grpc.loadPackageDefinition(definition) as unknown as ProtoGrpcType).gradus.v1;

/**
 * Repeats a call for up to a minute, unless the server has refused it. Every call here is harmless to
 * repeat. A refusal is read from the trailers, since a proxy may replace its status.
 */
async function retry<T>(call: () => Promise<T>): Promise<T> {
  const { UNAVAILABLE, CANCELLED, INTERNAL, UNKNOWN, RESOURCE_EXHAUSTED } = grpc.status;
  for (let deadline: number | undefined; ; await sleep(100)) {
    try {
      return await call();
    } catch (caught) {
      const error = caught as grpc.ServiceError;
      let mayPass = [UNAVAILABLE, CANCELLED, INTERNAL, UNKNOWN, RESOURCE_EXHAUSTED].includes(error.code);
      const [code] = error.metadata?.get("gradus-code") ?? [];
      if (code) {
        Object.assign(error, { code: Number(code), message: String(error.metadata.get("gradus-message-bin")) });
        mayPass = error.code === UNAVAILABLE;
      }
      deadline ??= Date.now() + 60_000;
      if (!mayPass || Date.now() > deadline) throw error;
    }
  }
}

function* chunksOf(values: number[]): Generator<[{ values: number[]; more: boolean }, boolean]> {
  for (let begin = 0; begin === 0 || begin < values.length; begin += CHUNK_VALUES) {
    const end = begin + CHUNK_VALUES;
    yield [{ values: values.slice(begin, end), more: end < values.length }, begin === 0];
  }
}

/** An optimiser on the server. `point` is the pending query while `progress` says that it runs. */
export class Session {
  point: number[] = [];
  progress: Progress__Output | null = null;

  private readonly client: OptimizerServiceClient;
  private readonly metadata = new grpc.Metadata();
  private name = { sessionId: "", sessionUid: "" };
  private steps?: { call: ReturnType<OptimizerServiceClient["streamSteps"]>; replies: AsyncIterator<StepResponse__Output> };

  /** Follows GRADUS_SERVER, GRADUS_TLS_CA and GRADUS_TOKEN. */
  constructor() {
    const { GRADUS_SERVER: server, GRADUS_TLS_CA: authority, GRADUS_TOKEN: token } = process.env;
    const address = (server || "127.0.0.1:50051").replace(/^tls:\/\//, "");
    const usesTls = authority || server?.startsWith("tls://");
    if (token) {
      if (!usesTls && !/^(unix|127\.0\.0\.1|localhost|\[::1\]):/.test(address)) {
        throw new Error(`the token would go to ${address} unencrypted; use TLS`);
      }
      this.metadata.set("authorization", `Bearer ${token.trim()}`);
    }
    const transport = usesTls
      ? grpc.credentials.createSsl(authority ? readFileSync(authority) : null)
      : grpc.credentials.createInsecure();
    // Pings notice a server that has frozen or vanished.
    const options = { "grpc.keepalive_time_ms": 20_000, "grpc.max_reconnect_backoff_ms": 1000 };
    this.client = new api.OptimizerService(address, transport, options);
  }

  /** Starts the session. With an id, it carries on with the one that the same call has made. */
  async create(spec: SessionSpec, start: number[], id: string): Promise<void> {
    const first = { spec, sessionId: id, resume: id !== "", requestId: randomUUID() };
    const upload = () =>
      new Promise<CreateSessionResponse__Output | undefined>((resolve, reject) => {
        const call = this.client.streamCreateSession(this.metadata, (error, reply) => (error ? reject(error) : resolve(reply)));
        for (const [chunk, isFirst] of chunksOf(start)) {
          call.write({ ...(isFirst && first), initialPoint: chunk, more: chunk.more });
        }
        call.end();
      });
    const session = (await retry(upload))?.session;
    this.name = { sessionId: session?.id ?? "", sessionUid: session?.uid ?? "" };
    this.metadata.set("gradus-session", this.name.sessionId); // Proxies route by this.
    [this.point, this.progress] = await this.read("POINT_KIND_NEXT");
  }

  /** Answers the pending query. If the stream breaks, the same step goes on a new one, and the server applies it once. */
  async tell(value: number, gradient: number[]): Promise<void> {
    const first = { ...this.name, step: (this.progress?.steps ?? 0) + 1, value };
    await retry(async () => {
      const call = this.steps?.call ?? this.client.streamSteps(this.metadata).on("error", () => {});
      const replies = this.steps?.replies ?? call[Symbol.asyncIterator]();
      this.steps = undefined;
      for (const [chunk, isFirst] of chunksOf(gradient)) call.write({ ...(isFirst && first), gradient: chunk });
      const parts: StepResponse__Output[] = [];
      do {
        const { done, value: reply } = await replies.next();
        if (done) throw Object.assign(new Error("the stream has ended"), { code: grpc.status.UNAVAILABLE });
        parts.push(reply);
      } while (parts.at(-1)?.next?.point?.more);
      this.point = parts.flatMap((part) => part.next?.point?.values ?? []);
      this.progress = parts[0].progress;
      this.steps = { call, replies };
    });
  }

  /** The answer so far. */
  async solution(): Promise<number[]> {
    return (await this.read("POINT_KIND_SOLUTION"))[0];
  }

  /** Removes the session for good. */
  async delete(): Promise<void> {
    const remove = () =>
      new Promise<void>((resolve, reject) => {
        // If it is not found, an attempt whose reply was lost has deleted it.
        this.client.deleteSession(this.name, this.metadata, (error) =>
          error && error.code !== grpc.status.NOT_FOUND ? reject(error) : resolve(),
        );
      });
    await retry(remove);
  }

  /** Ends the connection. The session stays on the server. */
  close(): void {
    this.steps?.call.cancel();
    this.client.close();
  }

  private async read(kind: PointKind): Promise<[number[], Progress__Output | null]> {
    const parts: ReadPointResponse__Output[] = await retry(() =>
      this.client.readPoint({ ...this.name, kind }, this.metadata).toArray(),
    );
    return [parts.flatMap((part) => part.point?.values ?? []), parts[0].progress];
  }
}
