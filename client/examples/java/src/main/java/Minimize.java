import gradus.v1.CreateSessionRequest;
import gradus.v1.CreateSessionResponse;
import gradus.v1.DeleteSessionRequest;
import gradus.v1.Lbfgs;
import gradus.v1.Method;
import gradus.v1.OptimizerServiceGrpc;
import gradus.v1.Query;
import gradus.v1.ReadPointRequest;
import gradus.v1.SessionSpec;
import gradus.v1.StepRequest;
import gradus.v1.StepResponse;
import gradus.v1.Vector;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Status.Code;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;

/** Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER. */
public final class Minimize {
  private static final Set<Code> CUT =
      Set.of(Code.UNAVAILABLE, Code.CANCELLED, Code.INTERNAL, Code.UNKNOWN);

  private static BlockingClientCall<StepRequest, StepResponse> stream;

  private static StepRequest rosenbrock(String id, Query query) {
    double x = query.getPoint().getValues(0);
    double across = query.getPoint().getValues(1) - x * x;
    double along = 1 - x;
    return StepRequest.newBuilder()
        .setSessionId(id)
        .setStep(query.getStep())
        .setValue(100 * across * across + along * along)
        .setGradient(vector(-400 * x * across - 2 * along, 200 * across))
        .build();
  }

  private static Vector vector(double x, double y) {
    return Vector.newBuilder().addValues(x).addValues(y).build();
  }

  /** Repeats a call while the connection is at fault. Every call here is harmless to repeat. */
  private static <T> T retry(Callable<T> call) throws Exception {
    for (long deadline = System.currentTimeMillis() + 60_000; ; Thread.sleep(100)) {
      try {
        return call.call();
      } catch (StatusException error) {
        if (!CUT.contains(error.getStatus().getCode()) || System.currentTimeMillis() > deadline) {
          throw error;
        }
        stream = null;
      }
    }
  }

  /** Prints the solution. */
  public static void main(String[] arguments) throws Exception {
    String address = System.getenv().getOrDefault("GRADUS_SERVER", "127.0.0.1:50051");
    ManagedChannel channel =
        Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    var client = OptimizerServiceGrpc.newBlockingV2Stub(channel);

    Method lbfgs = Method.newBuilder().setLbfgs(Lbfgs.getDefaultInstance()).build();
    CreateSessionRequest create =
        CreateSessionRequest.newBuilder()
            .setSpec(SessionSpec.newBuilder().setMethod(lbfgs))
            .setInitialPoint(vector(-1.2, 1))
            .setRequestId(UUID.randomUUID().toString())
            .build();
    CreateSessionResponse created = retry(() -> client.createSession(create));
    String id = created.getSession().getId();

    for (Query query = created.getNext(); query.hasPoint(); ) {
      StepRequest step = rosenbrock(id, query);
      // If the stream breaks, send the same step on a new one: the server applies it once.
      StepResponse reply = retry(() -> {
        stream = stream != null ? stream : client.streamSteps();
        stream.write(step);
        return stream.read();
      });
      query = reply.getNext();
    }
    stream.halfClose();

    ReadPointRequest read = ReadPointRequest.newBuilder().setSessionId(id).build();
    Vector solution = retry(() -> client.readPoint(read).read()).getPoint();
    System.out.println(solution.getValues(0) + " " + solution.getValues(1));
    try {
      client.deleteSession(DeleteSessionRequest.newBuilder().setSessionId(id).build());
    } catch (StatusException error) {
      System.err.println("session " + id + " may be left on the server: " + error.getMessage());
    }
    channel.shutdownNow();
  }
}
