/** Put, get and flush between processes, over UCX. Start at {@link io.farpoint.Node}. */
module io.farpoint {
  exports io.farpoint;
  exports io.farpoint.ucp;
}
