/** Shared by the two floors. It is not part of the API, and is unsafe to call. */
package io.farpoint.internal;
