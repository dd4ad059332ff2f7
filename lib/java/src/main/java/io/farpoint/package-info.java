/**
 * Named segments, with put, get and flush. Start at {@link io.farpoint.Node}.
 *
 * <p>A buffer is direct, and is used from its position to its limit, neither of which moves. A
 * wrong buffer or a closed object throws at the call; other failures arrive through the future.
 * A null timeout stands for the node's.
 */
package io.farpoint;
