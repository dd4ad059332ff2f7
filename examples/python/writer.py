import farpoint as fp
import numpy as np

with fp.Node("prefill") as node:
    decode = node.connect("decode").wait()  # Or await it. Either side may start first.
    kv = decode.open("kv").wait()
    decode.put(np.ones(4, np.float32), kv.at(0), notify=b"done").wait()
