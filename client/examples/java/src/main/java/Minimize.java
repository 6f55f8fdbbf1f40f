import gradus.v1.Lbfgs;
import gradus.v1.Method;
import gradus.v1.SessionSpec;
import gradus.v1.SessionState;

/**
 * Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.
 *
 * <p>The arguments are the number of parameters, which is even, and an id by which a rerun carries
 * on. It prints the first and the last entry of the solution, and fails unless that has converged.
 */
public final class Minimize {
  private static double rosenbrock(double[] x, double[] gradient) {
    double value = 0;
    for (int i = 0; i + 1 < x.length; i += 2) {
      double across = x[i + 1] - x[i] * x[i];
      double along = 1 - x[i];
      value += 100 * across * across + along * along;
      gradient[i] = -400 * x[i] * across - 2 * along;
      gradient[i + 1] = 200 * across;
    }
    return value;
  }

  /** Prints the solution. */
  public static void main(String[] arguments) throws Exception {
    int size = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 2;
    String id = arguments.length > 1 ? arguments[1] : "";
    double[] start = new double[size];
    for (int i = 0; i < size; i++) {
      start[i] = i % 2 == 1 ? 1 : -1.2 + (double) i / size;
    }

    Method lbfgs = Method.newBuilder().setLbfgs(Lbfgs.getDefaultInstance()).build();
    try (Session session = new Session()) {
      session.create(SessionSpec.newBuilder().setMethod(lbfgs).build(), start, id);
      double[] gradient = new double[size];
      while (session.progress().getState() == SessionState.SESSION_STATE_RUNNING) {
        session.tell(rosenbrock(session.point(), gradient), gradient);
      }
      double[] solution = session.solution();
      System.out.println(solution[0] + " " + solution[size - 1]);
      if (id.isEmpty()) {
        session.delete();
      }
      if (session.progress().getState() != SessionState.SESSION_STATE_CONVERGED) {
        throw new IllegalStateException(session.progress().getStopReason());
      }
    }
  }
}
