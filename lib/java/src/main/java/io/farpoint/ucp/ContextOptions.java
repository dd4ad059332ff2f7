package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;

/** How a context is made. It may be used again. */
public final class ContextOptions {
  private final Map<String, String> overrides = new TreeMap<>();
  private final Map<String, String> defaults = new TreeMap<>();
  private Set<Feature> features = EnumSet.complementOf(EnumSet.of(Feature.EXPORTED_MEMORY));
  private long tagSenderMask;
  private int estimatedEndpoints;
  private String name = "";

  public ContextOptions() {}

  /** The bits of a tag that identify its sender. */
  public ContextOptions tagSenderMask(long value) {
    tagSenderMask = value;
    return this;
  }

  /** A hint for the choice of transports. */
  public ContextOptions estimatedEndpoints(int value) {
    estimatedEndpoints = value;
    return this;
  }

  /** The name that UCX's log gives the context. */
  public ContextOptions name(String value) {
    name = Objects.requireNonNull(value);
    return this;
  }

  /**
   * The default is all features but {@code EXPORTED_MEMORY}. An operation without its feature is
   * {@code UNSUPPORTED}.
   */
  public ContextOptions features(Feature... chosen) {
    features = Set.copyOf(List.of(chosen));
    return this;
  }

  /** Sets a UCX variable, named without {@code UCX_}. This overrides the environment. */
  public ContextOptions set(String setting, String value) {
    overrides.put(setting, Objects.requireNonNull(value));
    return this;
  }

  /** Sets a UCX variable unless the environment sets it or this version of UCX lacks it. */
  public ContextOptions setDefault(String setting, String value) {
    defaults.put(setting, Objects.requireNonNull(value));
    return this;
  }

  byte[] fields() {
    Fields.Writer out = new Fields.Writer();
    for (Feature each : Feature.values()) out.flag(features.contains(each));
    out.number(tagSenderMask).number(Checks.size(estimatedEndpoints)).text(name);
    for (Map<String, String> settings : List.of(Map.copyOf(overrides), Map.copyOf(defaults))) {
      out.number(settings.size());
      settings.forEach((setting, value) -> out.text(setting).text(value));
    }
    return out.finish();
  }
}
