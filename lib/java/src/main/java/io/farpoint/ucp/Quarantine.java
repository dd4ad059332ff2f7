package io.farpoint.ucp;

import java.util.ArrayList;
import java.util.List;

/**
 * Delays the freeing of memory that a peer may still reach until the context and its workers have
 * ended. UCX writes wherever a put says, registered or not.
 */
final class Quarantine {
  private List<Runnable> releases = new ArrayList<>();

  void add(Runnable release) {
    synchronized (this) {
      if (releases != null) {
        releases.add(release);
        return;
      }
    }
    release.run();
  }

  void end() {
    List<Runnable> due;
    synchronized (this) {
      due = releases;
      releases = null;
    }
    due.forEach(Runnable::run);
  }
}
