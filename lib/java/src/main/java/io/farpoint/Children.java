package io.farpoint;

import io.farpoint.internal.Handle;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;

/** The native objects that close with the one that they were made from. */
final class Children {
  private final Map<Object, Handle> handles = new ConcurrentHashMap<>();

  /** {@code make} is given a task that its handle must run once it is freed. */
  Handle add(Function<Runnable, Handle> make) {
    Object key = new Object();
    Handle child = make.apply(() -> handles.remove(key));
    handles.put(key, child);
    // Another thread may have freed it before it was listed.
    if (child.isFreed()) handles.remove(key);
    return child;
  }

  /** Returns a live view of those that are not freed yet. */
  Collection<Handle> all() {
    return handles.values();
  }

  void close() {
    handles.values().forEach(Handle::close);
  }
}
