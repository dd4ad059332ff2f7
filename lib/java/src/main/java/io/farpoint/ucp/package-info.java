/**
 * UCP with ownership and types, in place of JUCX. Start at {@link io.farpoint.ucp.Context}.
 *
 * <p>A buffer is direct, and is used from its position to its limit, neither of which moves. A
 * wrong buffer or a closed object throws at the call; other failures arrive through the request.
 * Only calls whose names begin with {@code unsafe} trust their arguments.
 */
package io.farpoint.ucp;
