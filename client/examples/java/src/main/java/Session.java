import gradus.v1.CreateSessionRequest;
import gradus.v1.CreateSessionResponse;
import gradus.v1.DeleteSessionRequest;
import gradus.v1.OptimizerServiceGrpc;
import gradus.v1.PointKind;
import gradus.v1.Progress;
import gradus.v1.ReadPointRequest;
import gradus.v1.ReadPointResponse;
import gradus.v1.SessionSpec;
import gradus.v1.StepRequest;
import gradus.v1.StepResponse;
import gradus.v1.Vector;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.Status.Code;
import io.grpc.StatusException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.BlockingClientCall;
import io.grpc.stub.MetadataUtils;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/** A client for one session, to copy into your own program. */
public final class Session implements AutoCloseable {
  // Vectors cross in chunks of this many values, well under gRPC's limit for a message.
  private static final int CHUNK_VALUES = 32768;
  private static final Set<Code> CUT = Set.of(
      Code.UNAVAILABLE, Code.CANCELLED, Code.INTERNAL, Code.UNKNOWN, Code.RESOURCE_EXHAUSTED);
  private static final Metadata.Key<byte[]> MESSAGE =
      Metadata.Key.of("gradus-message-bin", Metadata.BINARY_BYTE_MARSHALLER);

  private final Metadata headers = new Metadata();
  private final ManagedChannel channel;
  private final OptimizerServiceGrpc.OptimizerServiceBlockingV2Stub client;
  private BlockingClientCall<StepRequest, StepResponse> steps;
  private gradus.v1.Session described;
  private double[] point;
  private Progress progress;

  /** Follows GRADUS_SERVER, GRADUS_TLS_CA and GRADUS_TOKEN. */
  public Session() throws IOException {
    String server = System.getenv().getOrDefault("GRADUS_SERVER", "127.0.0.1:50051");
    String authority = System.getenv().getOrDefault("GRADUS_TLS_CA", "");
    String token = System.getenv().getOrDefault("GRADUS_TOKEN", "").strip();
    String address = server.replaceFirst("^tls://", "");
    ChannelCredentials transport = InsecureChannelCredentials.create();
    if (!authority.isEmpty()) {
      transport = TlsChannelCredentials.newBuilder().trustManager(new File(authority)).build();
    } else if (!address.equals(server)) {
      transport = TlsChannelCredentials.create();
    } else if (!token.isEmpty() && !address.matches("(127\\.0\\.0\\.1|localhost|\\[::1\\]):.*")) {
      throw new IOException("the token would go to " + address + " unencrypted; use TLS");
    }
    if (!token.isEmpty()) {
      headers.put(key("authorization"), "Bearer " + token);
    }
    // Pings notice a server that has frozen or vanished.
    channel =
        Grpc.newChannelBuilder(address, transport).keepAliveTime(20, TimeUnit.SECONDS).build();
    client = OptimizerServiceGrpc.newBlockingV2Stub(channel)
        .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
  }

  /** The pending query, while the progress says that the session runs. */
  public double[] point() {
    return point;
  }

  /** Where the session stands. */
  public Progress progress() {
    return progress;
  }

  /** Starts the session. With an id, it carries on with the one that the same call has made. */
  public void create(SessionSpec spec, double[] start, String id) throws Exception {
    String requestId = UUID.randomUUID().toString();
    CreateSessionResponse created = retry(() -> {
      var call = client.streamCreateSession();
      var request = CreateSessionRequest.newBuilder()
          .setSpec(spec).setSessionId(id).setResume(!id.isEmpty()).setRequestId(requestId);
      for (Vector chunk : split(start)) {
        call.write(request.setInitialPoint(chunk).setMore(chunk.getMore()).build());
        request.clear();
      }
      call.halfClose();
      return next(call);
    });
    described = created.getSession();
    headers.put(key("gradus-session"), described.getId()); // Proxies route by this.
    List<ReadPointResponse> parts = read(PointKind.POINT_KIND_NEXT);
    point = join(parts.stream().map(ReadPointResponse::getPoint));
    progress = parts.get(0).getProgress();
  }

  /**
   * Answers the pending query. If the stream breaks, the same step goes on a new one, and the
   * server applies it once.
   */
  public void tell(double value, double[] gradient) throws Exception {
    List<StepResponse> parts = retry(() -> {
      var call = steps != null ? steps : client.streamSteps();
      steps = null;
      var request = StepRequest.newBuilder()
          .setSessionId(described.getId()).setSessionUid(described.getUid())
          .setStep(progress.getSteps() + 1).setValue(value);
      for (Vector chunk : split(gradient)) {
        call.write(request.setGradient(chunk).build());
        request.clear();
      }
      List<StepResponse> replies = new ArrayList<>();
      do {
        replies.add(next(call));
      } while (replies.get(replies.size() - 1).getNext().getPoint().getMore());
      steps = call;
      return replies;
    });
    point = join(parts.stream().map(part -> part.getNext().getPoint()));
    progress = parts.get(0).getProgress();
  }

  /** The answer so far. */
  public double[] solution() throws Exception {
    return join(read(PointKind.POINT_KIND_SOLUTION).stream().map(ReadPointResponse::getPoint));
  }

  /** Removes the session for good. */
  public void delete() throws Exception {
    var request = DeleteSessionRequest.newBuilder()
        .setSessionId(described.getId()).setSessionUid(described.getUid()).build();
    try {
      retry(() -> client.deleteSession(request));
    } catch (StatusException error) {
      // If it is not found, an attempt whose reply was lost has deleted it.
      if (error.getStatus().getCode() != Code.NOT_FOUND) {
        throw error;
      }
    }
  }

  /** Ends the connection. The session stays on the server. */
  @Override
  public void close() {
    channel.shutdownNow();
  }

  private List<ReadPointResponse> read(PointKind kind) throws Exception {
    var request = ReadPointRequest.newBuilder()
        .setSessionId(described.getId()).setSessionUid(described.getUid()).setKind(kind).build();
    return retry(() -> {
      List<ReadPointResponse> parts = new ArrayList<>();
      for (var call = client.readPoint(request); call.hasNext(); ) {
        parts.add(call.read());
      }
      return parts;
    });
  }

  /**
   * Repeats a call for up to a minute, unless the server has refused it. Every call here is
   * harmless to repeat. A refusal is read from the trailers, since a proxy may replace its status.
   */
  private static <T> T retry(Callable<T> call) throws Exception {
    for (long deadline = Long.MAX_VALUE; ; Thread.sleep(100)) {
      try {
        return call.call();
      } catch (StatusException error) {
        Status status = error.getStatus();
        boolean mayPass = CUT.contains(status.getCode());
        Metadata trailers = error.getTrailers();
        if (trailers != null && trailers.containsKey(MESSAGE)) {
          status = Status.fromCodeValue(Integer.parseInt(trailers.get(key("gradus-code"))))
              .withDescription(new String(trailers.get(MESSAGE), StandardCharsets.UTF_8));
          mayPass = status.getCode() == Code.UNAVAILABLE;
        }
        deadline = Math.min(deadline, System.currentTimeMillis() + 60_000);
        if (!mayPass || System.currentTimeMillis() > deadline) {
          throw status.asException();
        }
      }
    }
  }

  private static <T> T next(BlockingClientCall<?, T> call) throws Exception {
    T reply = call.read();
    if (reply == null) {
      throw Status.UNAVAILABLE.withDescription("the stream has ended").asException();
    }
    return reply;
  }

  private static List<Vector> split(double[] values) {
    List<Vector> chunks = new ArrayList<>();
    for (int begin = 0; begin == 0 || begin < values.length; begin += CHUNK_VALUES) {
      int end = Math.min(begin + CHUNK_VALUES, values.length);
      var chunk = Vector.newBuilder().setMore(end < values.length);
      Arrays.stream(values, begin, end).forEach(chunk::addValues);
      chunks.add(chunk.build());
    }
    return chunks;
  }

  private static double[] join(Stream<Vector> chunks) {
    return chunks.flatMap(chunk -> chunk.getValuesList().stream()).mapToDouble(x -> x).toArray();
  }

  private static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }
}
