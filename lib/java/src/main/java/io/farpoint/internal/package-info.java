/** Shared by the Node API and the thin layer. It is not public API, and is unsafe to call. */
package io.farpoint.internal;
