package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import java.util.List;
import java.util.Objects;
import java.util.Set;

/** How a worker is made. It may be changed and used again. */
public final class WorkerOptions {
  private int[] cpus = {};
  private Set<WakeEvent> events = Set.of();
  private boolean threadSafe;
  Object userData;
  private String name = "";
  private long clientId;

  public WorkerOptions() {}

  /** Enables UCX's own lock. Any thread may use a worker even without it. */
  public WorkerOptions threadSafe(boolean value) {
    threadSafe = value;
    return this;
  }

  /** What {@link Worker#userData} gives. */
  public WorkerOptions userData(Object value) {
    userData = Objects.requireNonNull(value);
    return this;
  }

  /** The name that UCX's log gives the worker. */
  public WorkerOptions name(String value) {
    name = Objects.requireNonNull(value);
    return this;
  }

  /** The id that a listener learns through {@link EndpointOptions#sendClientId}. */
  public WorkerOptions clientId(long value) {
    clientId = value;
    return this;
  }

  /** Where UCX places the worker's resources. */
  public WorkerOptions cpus(int... chosen) {
    cpus = chosen.clone();
    return this;
  }

  /** What wakes a sleeping worker. With none chosen, everything does. */
  public WorkerOptions wakeOn(WakeEvent... chosen) {
    events = Set.copyOf(List.of(chosen));
    return this;
  }

  byte[] fields() {
    Fields.Writer out = new Fields.Writer().flag(threadSafe);
    for (WakeEvent each : WakeEvent.values()) out.flag(events.contains(each));
    int[] chosen = cpus;
    out.text(name).number(clientId).number(chosen.length);
    for (int cpu : chosen) {
      if (cpu < 0) throw Checks.invalid("there is no CPU " + cpu);
      out.number(cpu);
    }
    return out.finish();
  }
}
